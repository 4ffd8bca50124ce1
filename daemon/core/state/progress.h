/* Which tasks have moved since the last tick, and whether this node's disk is stuck. */
#pragma once

#include "daemon/core/state/state.h"

void progress_tick(struct core *core);
