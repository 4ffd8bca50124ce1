/* How a daemon stops. */
#pragma once

#include "daemon/core/state/state.h"

void stop_begin(struct core *core);
/* After every event. It emits ACTION_STOPPED in the end. */
void stop_advance(struct core *core);
/* Whether this node has workers, or coordinates any. */
bool stop_has_jobs(const struct core *core);
