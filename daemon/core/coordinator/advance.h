/* Begins an attempt, moves it on after each change, and ends it. */
#pragma once

#include "common/error.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

/* May free the attempt. */
void attempt_advance(struct core *core, struct attempt *attempt);
/* Moves to ATTEMPT_YIELDING or ATTEMPT_FENCED, and fails what can no longer succeed. */
void attempt_supersede(struct core *core, struct attempt *attempt, enum attempt_state state);

/* Takes over the ledger, whose record names the new attempt. */
struct attempt *attempt_new(struct core *core, const struct job *job, struct ledger *ledger,
                            const Pb__Join *join);

/* Ends an attempt that is still forming. */
void attempt_fail(struct core *core, struct attempt *attempt, const struct error *error);
