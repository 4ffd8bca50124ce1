/* Which changes to a job's checkpoints are allowed, and by whom. */
#pragma once

#include "tests/sim/history.h"

/* One that has just taken effect. The model does not show it yet. */
struct swap {
    const struct daemon *daemon;
    struct job_model *job_model;
    struct ledger after;
    const struct saved *committed; /* by this swap, or NULL */
    bool archives;                 /* it records that one has reached the archive */
    bool in_doubt;
};

void changes_check_commit(const struct swap *swap, const struct saved *saved);
/* `commit` is the checkpoint's new record, or NULL if it has gone. */
void changes_check(const struct swap *swap, const struct saved *saved,
                   const Pb__CommitRecord *commit);
/* A final state is released, or is no longer. */
void changes_check_release(const struct swap *swap, const struct saved *saved, bool is_released);
