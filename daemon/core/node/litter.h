/* Temporary files that could not be removed, and are tried again every `repair-after`. */
#pragma once

#include "daemon/core/state.h"

/* Give it every task that has ended. */
void litter_note(struct core *core, const struct task *task);
void litter_tick(struct core *core);
void litter_free(struct core *core);
