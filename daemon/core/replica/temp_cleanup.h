/* Temporary files that could not be removed, and are tried again every `repair-after`. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/model/task.h"

/* Give it every task that has ended. */
void temp_cleanup_note(struct core *core, const struct task *task);
void temp_cleanup_tick(struct core *core);
void temp_cleanup_free(struct core *core);
