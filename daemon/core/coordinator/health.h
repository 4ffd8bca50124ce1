/* What a coordinator tells operators of an attempt. Nothing is decided on it. */
#pragma once

#include "daemon/core/cluster/rpc.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"

uint32_t health_count_stalled(const struct attempt *attempt);
/* `attempt` may be NULL. */
void health_report(struct core *core, const struct attempt *attempt, struct rpc_caller caller);
