/* Rebuilds the catalog with no operator, when cluster/trust.c says that this is safe. */
#pragma once

#include "daemon/core/state/state.h"

void auto_rebuild_tick(struct core *core);
