/* Passes the clean exit of a worker's process on to the node that coordinated its launch. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"

void exit_report_begin(struct core *core, struct session *session);
