/* Shared memory for snapshots: a few slots for each worker, reused, under one budget. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"

/* Never waits for a save to end: a worker that gets no slot writes files. */
void slots_acquire(struct core *core, struct session *session);
/* `indices` has a bit for each that the worker has given up. A busy one stays. */
void slots_release_unmapped(struct core *core, struct session *session, uint32_t indices);
void slots_release_idle(struct core *core, struct session *session);
