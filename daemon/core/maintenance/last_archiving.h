/* Keeps a daemon that is told to stop running until its jobs' newest checkpoints are archived. */
#pragma once

#include "daemon/core/state/state.h"

/* For the checkpoints that exist now. It ends by then, and names in the log what is left. */
void last_archiving_begin(struct core *core, int64_t deadline_ms);
void last_archiving_tick(struct core *core);
