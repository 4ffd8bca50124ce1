/* A change to a job by someone other than its coordinator, which fences nobody. */
#pragma once

#include "daemon/core/change.h"
#include "daemon/core/state.h"

struct amendment {
    /* Returns false to leave the job as it is. Is called again if another change comes first. */
    bool (*describe)(struct core *core, void *owner, struct change *change);
    /* `ledger` is as the change left it, or NULL on failure. Never called at once. */
    void (*done)(struct core *core, void *owner, const struct ledger *ledger,
                 const struct error *error);
};

void amend(struct core *core, const struct job *job, const struct amendment *amendment,
           void *owner);
