/* How safe a job is, going by its ledger and by which nodes are known to be down. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

/* What is worth remembering of a ledger between reconciles. All zeros is that of no job. */
struct summary {
    uint64_t attempt;
    int64_t started_ms, last_active_ms;
    uint32_t failures_in_a_row;
    uint64_t bytes;
    /* When its newest archived checkpoint was made, or with none, when it started. */
    int64_t archived_until_ms;
    Pb__CommitRecord *newest; /* or NULL */
};

struct summary summary_of(const struct ledger *ledger);
void summary_clear(struct summary *summary);

/* What it would resume from, or else its newest of any series. NULL once its run has ended. */
Pb__CommitRecord *summary_newest(const struct ledger *ledger);
/* Of the part that has the fewest on nodes that are up and not volatile. */
uint32_t summary_copies(const struct core *core, const Pb__CommitRecord *commit);
/* How many more it has with those in memory, on such nodes or in such an archive. */
uint32_t summary_volatile_copies(const struct core *core, const Pb__CommitRecord *commit);
/* On all nodes that are not gone, even if they are down. */
uint32_t summary_extant_copies(const struct core *core, const Pb__CommitRecord *commit);
/* Those of them that are not volatile. */
uint32_t summary_durable_copies(const struct core *core, const Pb__CommitRecord *commit);
/* No more than there are nodes with a disk, so that a lone node is not always short. */
uint32_t summary_wanted_copies(const struct core *core, const Pb__CommitRecord *commit);

/* As a job with no workers. It borrows from the ledger. */
Pb__JobRow summary_row(const struct core *core, const struct ledger *ledger);
