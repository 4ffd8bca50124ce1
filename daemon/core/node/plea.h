/* Takes an operator's save_request to the job's coordinator, and brings the answer back. */
#pragma once

#include "daemon/core/node/session.h"

void plea_begin(struct core *core, struct session *session);
