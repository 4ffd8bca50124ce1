/* The catalog's node is about to stop, and waits until what is staged here is committed. */
#pragma once

#include "daemon/core/cluster/rpc.h"
#include "daemon/core/state/state.h"

void catalog_stop_begin(struct core *core, struct rpc_caller caller);
void catalog_stop_tick(struct core *core);
