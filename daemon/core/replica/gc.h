/*
 * Removes old checkpoints: all that this node, or the archive, has and the job's index does not
 * list.
 */
#pragma once

#include "common/error.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

struct gc_result {
    const struct error *error;
    const Pb__JobIndex *index;
    const struct scan *scan; /* without parts, from before any removal; whole unless it failed */
    bool has_written;        /* the index */
};

typedef void gc_done(struct core *core, void *owner, const struct gc_result *result);

/* Takes over the index. Only one may run for a job and a place at a time. */
void gc_begin(struct core *core, const struct job *job, Pb__JobIndex *index, bool in_archive,
              bool *progressed, gc_done *done, void *owner);
/*
 * The same on this node, for an index that has only changes. It does not list the store, but looks
 * only at `changed`, which it takes over too. If the write fails, it removes nothing.
 */
void gc_begin_changes(struct core *core, const struct job *job, Pb__JobIndex *changes,
                      struct scan changed, bool *progressed, gc_done *done, void *owner);
