/* A worker gives its part of a save to the node, which then tells the coordinator. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"

void handover_begin(struct core *core, struct session *session);
