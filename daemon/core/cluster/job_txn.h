/* A change to a job by someone other than its coordinator. It fences nobody, and is announced. */
#pragma once

#include "common/error.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"

struct job_txn {
    /* Returns false to leave the job as it is. Is called again if another change comes first. */
    bool (*describe)(struct core *core, void *owner, struct change *change);
    /* `ledger` is as the change left it, or NULL on failure. Never called at once. */
    void (*done)(struct core *core, void *owner, const struct ledger *ledger,
                 const struct error *error);
};

void job_txn_run(struct core *core, const struct job *job, const struct job_txn *job_txn,
                 void *owner);
