/*
 * The index is stored first and the files are removed second, so that a rebuild never looks for
 * what has gone. An index that is out of date is harmless: all that is newer than it is left alone.
 */
#include "daemon/core/replica/gc.h"

#include <stdlib.h>

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/state/fanout.h"
#include "daemon/core/state/state.h"
#include "daemon/model/archive_owner.h"
#include "daemon/model/index.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

struct gc {
    struct job job;
    Pb__JobIndex *index;
    bool in_archive, has_written;
    struct archive_id archive;
    bool *progressed;
    struct scan scan;
    struct fanout tasks;
    gc_done *done;
    void *owner;
};

static struct task *start(struct core *core, struct gc *gc, enum task_kind kind, task_done *done)
{
    struct task *task = emit_task(core, kind, &gc->job, done, fanout_add(&gc->tasks));
    task->archive = gc->archive;
    task->progressed = gc->progressed;

    return task;
}

static void finish(struct core *core, void *owner, const struct error *error)
{
    struct gc *gc = owner;
    gc->done(core, gc->owner, &(struct gc_result){error, gc->index, &gc->scan, gc->has_written});
    scan_clear(&gc->scan);
    message_free(gc->index);
    free(gc);
}

static void remove_unwanted(struct core *core, struct gc *gc)
{
    for (size_t i = 0; i < gc->scan.count; i++) {
        struct checkpoint_ref ref = gc->scan.found[i].ref;
        const Pb__IndexEntry *entry = index_find(gc->index, ref);
        bool wanted;
        if (!entry)
            wanted = record_may_yet_commit(gc->index->record, ref);
        else if (gc->in_archive)
            wanted = ref.generation >= entry->generation;
        else
            wanted = !entry->pruned;
        if (!wanted && (gc->in_archive || !lease_defers_removal(core, &gc->job, ref)))
            start(core, gc, gc->in_archive ? TASK_ARCHIVE_REMOVE : TASK_REMOVE_CHECKPOINT,
                  fanout_task_done)
                ->ref = ref;
    }
}

/* Even if a whole one has failed: a full disk must not keep us from making room. */
static void index_written(struct core *core, struct task *task)
{
    struct gc *gc = container_of(task->owner, struct gc, tasks);
    gc->has_written = !task->error.code;
    if (gc->has_written || !gc->index->has_base_sequence)
        remove_unwanted(core, gc);
    fanout_task_done(core, task);
}

static void scanned(struct core *core, struct task *task)
{
    struct gc *gc = container_of(task->owner, struct gc, tasks);
    const Pb__JobIndex *index = gc->index;
    gc->scan = task->scan;
    task->scan = (struct scan){0};
    const struct scan *scan = &gc->scan;
    uint64_t known = scan->index_catalog == index->catalog ? scan->index_sequence : 0;
    if (!task->error.code && index->record->sequence > known)
        start(core, gc, gc->in_archive ? TASK_ARCHIVE_WRITE_INDEX : TASK_WRITE_INDEX, index_written)
            ->index = index;
    else if (!task->error.code && index->record->sequence == known)
        remove_unwanted(core, gc);
    fanout_task_done(core, task);
}

void gc_begin(struct core *core, const struct job *job, Pb__JobIndex *index, bool in_archive,
              bool *progressed, gc_done *done, void *owner)
{
    struct gc *gc = memory_new(struct gc);
    *gc = (struct gc){.job = *job,
                      .index = index,
                      .in_archive = in_archive,
                      .archive = archive_recorded_id(core),
                      .progressed = progressed,
                      .done = done,
                      .owner = owner};
    fanout_begin(&gc->tasks, finish, gc);
    start(core, gc, in_archive ? TASK_ARCHIVE_SCAN_JOB : TASK_SCAN_JOB, scanned);
    fanout_finish(core, &gc->tasks, NULL);
}

void gc_begin_changes(struct core *core, const struct job *job, Pb__JobIndex *changes,
                      struct scan changed, bool *progressed, gc_done *done, void *owner)
{
    struct gc *gc = memory_new(struct gc);
    *gc = (struct gc){.job = *job,
                      .index = changes,
                      .progressed = progressed,
                      .scan = changed,
                      .done = done,
                      .owner = owner};
    fanout_begin(&gc->tasks, finish, gc);
    start(core, gc, TASK_WRITE_INDEX, index_written)->index = changes;
    fanout_finish(core, &gc->tasks, NULL);
}
