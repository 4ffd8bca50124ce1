/* Remakes the copies that a job's checkpoints lack, and moves those on draining nodes. */
#pragma once

#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/model/ledger.h"

/* Whether all copies are where they can stay, so that no other node could be of use. */
bool repair_is_needless(const struct core *core, const struct ledger *ledger);
/* Takes on the newest checkpoints that can be repaired, and then has the local job reconciled. */
void repair_review(struct core *core, struct local_job *local_job, const struct ledger *ledger);
