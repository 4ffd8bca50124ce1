/* Lists all that this node, or the archive, holds, for a rebuild. */
#pragma once

#include "daemon/core/cluster/rpc.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"

void inventory_serve(struct core *core, struct rpc_caller caller, const Pb__ArchiveId *archive);
bool inventory_is_running(const struct core *core);
void inventories_tick(struct core *core);
