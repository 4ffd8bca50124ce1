/* Lists the nodes, with what each holds and whether it answers. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"

void list_nodes_begin(struct core *core, struct session *session);
