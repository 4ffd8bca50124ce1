/* This node, and what takes it up, from a fresh measurement. */
#pragma once

#include "daemon/core/cluster/rpc.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"

void status_report(struct core *core, struct session *session);
void status_list_usage(struct core *core, struct session *session);

/* For another node, which asks on an operator's behalf. */
void status_answer_probe(struct core *core, struct rpc_caller caller);
void status_answer_usage(struct core *core, struct rpc_caller caller,
                         const Pb__UsageRequest *request);
