/* Measures the disk every few seconds, and removes what a user is writing past their quota. */
#pragma once

#include "daemon/core/state/state.h"

void quota_tick(struct core *core);
