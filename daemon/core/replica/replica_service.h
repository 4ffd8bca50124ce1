/* Disk work that another node, or this one, has asked for as an rpc. */
#pragma once

#include "daemon/core/cluster/rpc.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

void replica_request_serve(struct core *core, struct rpc_caller caller, const struct job *job,
                           const Pb__ReplicaRequest *given);
void replica_requests_tick(struct core *core);
