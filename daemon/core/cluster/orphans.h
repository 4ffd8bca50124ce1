/* Finds a keeper for the jobs that are left in the archive alone, since no node knows of them. */
#pragma once

#include "daemon/core/state.h"

void orphans_tick(struct core *core);
