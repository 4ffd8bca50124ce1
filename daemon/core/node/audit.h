/* Lists a job's checkpoints, and for a `verify` request has every copy of them read. */
#pragma once

#include "daemon/core/node/session.h"

void audit_begin(struct core *core, struct session *session);
