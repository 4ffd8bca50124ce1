/* What each user and job has on the disks of all nodes. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"

void cluster_usage_begin(struct core *core, struct session *session);
