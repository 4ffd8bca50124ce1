/* The checkpoints that a restore or a read may give, in the order in which they are tried. */
#pragma once

#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

struct candidates {
    uint64_t *ids; /* not commits, since the ledger may be read again meanwhile */
    size_t count, next;
    char skipped[LIMIT_TEXT_BYTES]; /* which were skipped, and why */
};

/*
 * Clears them first. There are none if nothing is saved, or nothing after the id that was named.
 * Naming a checkpoint that does not exist is an error. `policy` may be NULL.
 */
bool candidates_list(struct candidates *candidates, const struct ledger *ledger,
                     const Pb__Choice *choice, const Pb__Policy *policy, struct error *error);
void candidates_clear(struct candidates *candidates);

/* Skips rejected ones. Returns NULL at the end. */
Pb__CommitRecord *candidates_next(struct candidates *candidates, const struct ledger *ledger);
/* `verdict` completes "checkpoint 4 at epoch 3 ...". */
void candidates_note_skipped(struct candidates *candidates, const Pb__Checkpoint *checkpoint,
                             const char *verdict, const char *reason);
