/* Changes a job's record on behalf of its attempt. This is where an old attempt is fenced. */
#pragma once

#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"

/* Only while no other change is in flight. `done` is never called before this returns. */
void attempt_txn_run(struct core *core, struct attempt *attempt, const struct txn *txn);

void attempt_txn_tick(struct core *core, struct attempt *attempt);
