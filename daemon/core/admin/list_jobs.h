/* Lists jobs, once their coordinators and the holders of their newest checkpoints have answered. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"

void list_jobs_begin(struct core *core, struct session *session);
