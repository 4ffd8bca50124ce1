/*
 * Waits for several pieces of work, and keeps the first error among them. Damage outranks other
 * errors, which may pass.
 *
 *     fanout_begin(&fanout, done, owner);
 *     for (each piece)
 *         emit_task(core, kind, job, fanout_task_done, fanout_add(&fanout));
 *     fanout_finish(core, &fanout, NULL);
 *
 * Beginning counts as a piece, so that one which ends at once does not end it all.
 */
#pragma once

#include "common/error.h"
#include "daemon/core/state/state.h"
#include "daemon/model/task.h"

struct fanout {
    size_t pending;
    struct error error;
    completion *done;
    void *owner;
};

/* `done` may free the fan-out, or begin it again. */
void fanout_begin(struct fanout *fanout, completion *done, void *owner);
/* Counts one more piece, and returns the fan-out, to be that piece's owner. */
struct fanout *fanout_add(struct fanout *fanout);
/* Ends one piece, and calls `done` if that was the last. `error` may be NULL. This is a completion.
 */
void fanout_finish(struct core *core, void *fanout, const struct error *error);
/* The same for a task whose owner is the fan-out. */
void fanout_task_done(struct core *core, struct task *task);
