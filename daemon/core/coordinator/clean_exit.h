/* Counts the ranks of a finished launch as their processes exit cleanly, and then ends the run. */
#pragma once

#include "daemon/core/cluster/rpc.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

void clean_exits_add(struct core *core, const struct job *job, struct rpc_caller caller,
                     const Pb__Exit *exit);
void clean_exits_tick(struct core *core);
void clean_exits_free(struct core *core);
