/* This node, and what takes it up, from a fresh measurement. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"

void status_report(struct core *core, struct session *session);
void status_list_usage(struct core *core, struct session *session);
