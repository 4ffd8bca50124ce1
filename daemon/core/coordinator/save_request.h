/* Operators who have asked the attempt to save, or to save and stop, and wait for that. */
#pragma once

#include "daemon/core/cluster/rpc.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"

/* `attempt` is NULL if it is over. */
void save_requests_add(struct core *core, struct attempt *attempt, struct rpc_caller caller,
                       const Pb__SaveRequest *given);
/* `serial` is the save's place among those that the attempt has begun. */
void save_requests_note_end(struct core *core, struct attempt *attempt, const char *series,
                            uint64_t serial, const Pb__SaveEnd *save_end);
/* Whether an operator is waiting for a commit, and that save would do. For one that has
 * waited since `overdue_ms`, any save of the series is better than none. */
bool save_requests_wait_for(const struct attempt *attempt, const char *series, uint64_t serial,
                            int64_t overdue_ms);
void save_requests_tick(struct core *core, struct attempt *attempt);
/* The attempt is at its end. */
void save_requests_conclude(struct core *core, struct attempt *attempt);
