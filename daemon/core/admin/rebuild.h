/* Remakes the catalog from the nodes and the archive. It may be run at any time, and again. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"

void rebuild_begin(struct core *core, struct session *session);

/* With no operator. It leaves out the other nodes that are set apart. */
void rebuild_run(struct core *core, completion *done);
