/* Takes an operator's request to the job's coordinator, and brings the answer back. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"

void request_save_begin(struct core *core, struct session *session);
