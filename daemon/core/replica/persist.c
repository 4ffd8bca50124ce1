/*
 * Parts that need copies are hashed and shared first, so that other nodes fetch them while they are
 * written here. A part that needs none is hashed as it is written, and is copied afterwards only if
 * this node's copy does not count.
 */
#include "daemon/core/replica/persist.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/replicate.h"
#include "daemon/core/replica/account.h"
#include "daemon/core/replica/final_states.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/replica/room.h"
#include "daemon/core/state/fanout.h"
#include "daemon/core/state/state.h"
#include "daemon/model/copies.h"
#include "daemon/model/disk_limits.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

enum phase {
    PHASE_IDLE,
    PHASE_MAKING_ROOM,
    PHASE_WRITING,
    PHASE_COPYING,
    PHASE_SHARING,
    PHASE_WRITING_AND_COPYING,
    PHASE_UNSHARING,
};

/*
 * IDLE -> MAKING_ROOM -+-> WRITING -> COPYING -------------------------+-> IDLE   one copy
 *                      +-> SHARING -> WRITING_AND_COPYING -> UNSHARING -+          more
 */
static const struct state_rule rules[] = {
    [PHASE_IDLE] = {"parts idle", STATE(PHASE_MAKING_ROOM)},
    [PHASE_MAKING_ROOM] = {"making room", STATE(PHASE_WRITING) | STATE(PHASE_SHARING)},
    [PHASE_WRITING] = {"writing parts", STATE(PHASE_COPYING) | STATE(PHASE_IDLE)},
    [PHASE_COPYING] = {"copying parts", STATE(PHASE_IDLE)},
    [PHASE_SHARING] = {"sharing parts", STATE(PHASE_WRITING_AND_COPYING) | STATE(PHASE_UNSHARING)},
    [PHASE_WRITING_AND_COPYING] = {"writing and copying parts", STATE(PHASE_UNSHARING)},
    [PHASE_UNSHARING] = {"unsharing parts", STATE(PHASE_IDLE)},
};

static void task_ended(struct core *core, struct task *task)
{
    struct persist *persist = task->owner;

    /* To share a directory is to move it among the job's checkpoints. */
    if (task->kind != TASK_UNSHARE_PARTS)
        local_job_open(core, &task->job);
    if (task->kind == TASK_WRITE_PART) {
        persist->bytes += task->part.bytes;
        accounts_note_written(core, task->job.uid, task->error.code ? 0 : task->part.bytes);
    }
    fanout_finish(core, &persist->work, &task->error);
}

static struct task *start_task(struct core *core, struct persist *persist, enum task_kind kind)
{
    struct task *task = emit_task(core, kind, persist->job, task_ended, persist);
    task->progressed = persist->progressed;
    fanout_add(&persist->work);
    return task;
}

static void start_for_each_part(struct core *core, struct persist *persist, enum task_kind kind)
{
    for (size_t i = 0; i < persist->parts.count; i++) {
        struct task *task = start_task(core, persist, kind);
        task->limits = accounts_disk_limits(core);
        task->part.commit = persist->commit;
        task->part.number = persist->parts.items[i];
        task->part.taken = persist->sources[i].taken;
        task->part.snapshot = persist->sources[i].snapshot;
        task->part.bytes = persist->sources[i].bytes;
    }
}

/* Directories are on the disk already. */
static struct room room_for(const struct persist *persist)
{
    struct room room = {0};
    for (size_t i = 0; i < persist->parts.count; i++) {
        room.quota_bytes += persist->sources[i].bytes;
        room.disk_bytes += persist->sources[i].snapshot ? persist->sources[i].bytes : 0;
    }
    return room;
}

static void pruned(struct core *core, void *owner, const struct error *reconcile_error)
{
    (void)reconcile_error;
    struct persist *persist = owner;
    room_make(core, persist->job, room_for(persist), fanout_finish, &persist->work);
}

/* A save that was queued starts as the last one commits, before what that replaced has gone. */
static void make_room(struct core *core, struct persist *persist)
{
    struct disk_limits limits = accounts_disk_limits(core);
    fanout_add(&persist->work);
    if (!limits.quota_bytes &&
        disk_limits_check_reserve(&limits, core->disk, room_for(persist).quota_bytes,
                                  &(struct error){0}))
        final_states_evict(core, persist->job, room_for(persist), fanout_finish, &persist->work);
    else
        local_job_await(core, persist->job, persist->progressed, pruned, persist);
}

static void copies_made(struct core *core, void *owner, const struct replication_result *result)
{
    struct persist *persist = owner;
    for (size_t i = 0; i < result->asked.count; i++)
        nodes_add(&persist->copiers, result->asked.items[i]);
    persist->shortfall = result->shortfall;
    persist->copies = replicate_drop_spares(core, &result->copies, persist->commit->copies);
    fanout_finish(core, &persist->work, NULL);
}

static void make_copies(struct core *core, struct persist *persist)
{
    SCOPED(numbers_clear) struct numbers parts = {0};
    for (size_t i = 0; i < persist->parts.count; i++)
        numbers_add(&parts, persist->parts.items[i]);
    numbers_sort(&parts);
    Pb__Holding own =
        MESSAGE(holding, .node = core->settings.node, .n_parts = parts.count, .parts = parts.items);
    Pb__CommitRecord so_far = *persist->commit;
    so_far.holdings = &(Pb__Holding *){&own};
    so_far.n_holdings = 1;
    fanout_add(&persist->work);
    replicate_begin(core, persist->job, &so_far, &parts, room_for(persist).quota_bytes,
                    persist->strict, persist->progressed, copies_made, persist);
}

static enum phase next_phase(const struct persist *persist)
{
    bool wanted = persist->parts.count > 0 && !persist->error.code && !persist->abandoned;
    switch (persist->phase) {
    case PHASE_IDLE:
        return PHASE_MAKING_ROOM;
    case PHASE_MAKING_ROOM:
        return wanted && persist->commit->copies > 1 ? PHASE_SHARING : PHASE_WRITING;
    case PHASE_WRITING:
        return wanted ? PHASE_COPYING : PHASE_IDLE;
    case PHASE_SHARING:
        return wanted ? PHASE_WRITING_AND_COPYING : PHASE_UNSHARING;
    case PHASE_WRITING_AND_COPYING:
        return PHASE_UNSHARING;
    default:
        return PHASE_IDLE;
    }
}

static void finish(struct core *core, struct persist *persist)
{
    if (persist->strict && !persist->error.code)
        persist->error = persist->shortfall;
    if (persist->error.code)
        error_set(&persist->error, persist->error.code, "on node %s, %s", core->settings.node_name,
                  persist->error.text);
    persist->done(core, persist);
}

static void advance(struct core *core, void *owner, const struct error *error)
{
    struct persist *persist = owner;
    if (!persist->error.code)
        persist->error = *error;
    if (persist->phase == PHASE_WRITING || persist->phase == PHASE_UNSHARING)
        persist->snapshots_freed(core, persist);
    enum phase phase = next_phase(persist);
    persist->phase = state_move(core, persist->job, rules, persist->phase, phase);
    if (phase == PHASE_IDLE) {
        finish(core, persist);
        return;
    }
    fanout_begin(&persist->work, advance, persist);
    if (phase == PHASE_MAKING_ROOM)
        make_room(core, persist);
    if (phase == PHASE_SHARING)
        start_for_each_part(core, persist, TASK_SHARE_PART);
    if (phase == PHASE_WRITING || phase == PHASE_WRITING_AND_COPYING)
        start_for_each_part(core, persist, TASK_WRITE_PART);
    if (phase == PHASE_COPYING || phase == PHASE_WRITING_AND_COPYING)
        make_copies(core, persist);
    if (phase == PHASE_UNSHARING)
        start_task(core, persist, TASK_UNSHARE_PARTS)->ref =
            checkpoint_ref_of(persist->commit->checkpoint);
    fanout_finish(core, &persist->work, NULL);
}

void persist_add(struct persist *persist, uint32_t part, const struct source *source)
{
    if (!source->taken.text[0] && !source->snapshot)
        return;
    size_t count = persist->parts.count;
    array_append(persist->sources, count, *source);
    numbers_add(&persist->parts, part);
}

void persist_begin(struct core *core, struct persist *persist)
{
    advance(core, persist, &(struct error){0});
}

bool persist_is_busy(const struct persist *persist)
{
    return persist->phase != PHASE_IDLE;
}

void persist_clear(struct persist *persist)
{
    message_free(persist->commit);
    numbers_clear(&persist->parts);
    copies_clear(&persist->copies);
    nodes_clear(&persist->copiers);
    free(persist->sources);
}
