/* What a patrol does about what it finds, besides tidying. */
#pragma once

#include "daemon/core/ledger.h"
#include "daemon/core/node/shelf.h"

/* Returns whether this node must go on patrolling the job even if it holds none of it. */
bool upkeep_review(struct core *core, struct shelf *shelf, const struct ledger *ledger);
