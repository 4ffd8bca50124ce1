/* Gives a checkpoint to a reader, which has not joined the job, and perhaps waits for one. */
#pragma once

#include "daemon/core/node/session.h"

void reading_begin(struct core *core, struct session *session);
void readings_tick(struct core *core);
