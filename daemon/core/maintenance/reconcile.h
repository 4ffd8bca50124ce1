/* What a patrol does about what it finds, besides tidying. */
#pragma once

#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/model/ledger.h"

/* Returns whether this node must go on patrolling the job even if it holds none of it. */
bool reconcile_review(struct core *core, struct local_job *local_job, const struct ledger *ledger);
