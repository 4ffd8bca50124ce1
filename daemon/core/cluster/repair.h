/* Remakes the copies that a job's checkpoints lack, and moves those on draining nodes. */
#pragma once

#include "daemon/core/ledger.h"
#include "daemon/core/node/shelf.h"

bool repair_is_due(const struct core *core, const struct ledger *ledger);
/* Takes on the newest checkpoints that can be helped, and then has the shelf patrolled. */
void repair_review(struct core *core, struct shelf *shelf, const struct ledger *ledger);
