/* An operator changes a node's mode. A drain then waits until the maintainers have emptied the
 * node. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"

void drain_begin(struct core *core, struct session *session);
void drains_tick(struct core *core);
