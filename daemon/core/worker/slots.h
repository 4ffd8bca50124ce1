/* Gives a worker shared memory for its snapshots: a few slots, which it uses again and again. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"

/* Never waits for the disk: a worker that gets no slot writes files. */
void slots_acquire(struct core *core, struct session *session);
/* `indices` has a bit for each that the worker has given up. A busy one stays. */
void slots_release_unmapped(struct core *core, struct session *session, uint32_t indices);
/* The same, and what they have of a checkpoint stays resident. */
void slots_release_for_restore(struct core *core, struct session *session, uint32_t indices);
/* The worker is gone. A save keeps the slot that it is reading, and after a crash so does a
 * restore. */
void slots_release_all(struct core *core, struct session *session, bool has_crashed);
/* Nothing that they hold now is to stay resident. */
void slots_forget_contents(struct session *session);
