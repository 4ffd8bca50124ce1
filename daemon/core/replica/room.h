/* Makes room for a save that would not fit, from what nobody has asked to keep. */
#pragma once

#include "common/error.h"
#include "daemon/core/replica/final_states.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"

/* As far as the last measurement shows. The store checks again before it writes. */
bool room_check(struct core *core, uint32_t uid, struct room room, struct error *error);
/*
 * Deletes released final states, and if that is not enough the job's surplus checkpoints. It
 * measures the disk before each. `done` gets no error, and is never called at once.
 */
void room_make(struct core *core, const struct job *job, struct room room, completion *done,
               void *owner);
/* For when nobody knows how much is needed. `done` may be NULL. */
void room_make_all(struct core *core, const struct job *job, completion *done, void *owner);
