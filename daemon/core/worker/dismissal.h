/* How a daemon that is stopping lets go of its clients, so that no save or call fails for it. */
#pragma once

#include "daemon/core/state/state.h"

void dismissal_tick(struct core *core);

/* Whether a worker is just finding its coordinator again, after the restart of another node. */
bool dismissal_must_wait(const struct core *core);
