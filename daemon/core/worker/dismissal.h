/* How a daemon that is stopping lets go of its clients, so that no save or call fails for it. */
#pragma once

#include "daemon/core/state/state.h"

void dismissal_tick(struct core *core);
