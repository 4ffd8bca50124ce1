/* Gives a checkpoint to a reader, which has not joined the job, and perhaps waits for one. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"

void reader_begin(struct core *core, struct session *session);
void readers_tick(struct core *core);
