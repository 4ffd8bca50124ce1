/* Lists jobs, once their coordinators and the holders of their newest checkpoints have answered. */
#pragma once

#include "daemon/core/node/session.h"

void overview_begin(struct core *core, struct session *session);
