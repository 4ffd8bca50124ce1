/* Takes a launcher's word that a worker hangs, since its signal would look like a stop. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"

void stall_report_begin(struct core *core, struct session *session);
