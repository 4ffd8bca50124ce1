/*
 * Directories are written, and then copied from the disk. Images are hashed and shared, so that
 * other nodes fetch them from memory while they are written here.
 */
#include "daemon/core/replica/persist.h"

#include <stdlib.h>

#include "common/scope.h"
#include "daemon/core/cluster/replicate.h"
#include "daemon/core/replica/account.h"
#include "daemon/core/replica/final_states.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/model/disk_limits.h"
#include "daemon/model/task.h"

enum stage {
    STAGE_IDLE,
    STAGE_MAKING_ROOM,
    STAGE_WRITING,
    STAGE_COPYING,
    STAGE_SHARING,
    STAGE_WRITING_AND_COPYING,
    STAGE_UNSHARING,
};

static const struct state_rule rules[] = {
    [STAGE_IDLE] = {"parts idle", STATE(STAGE_MAKING_ROOM)},
    [STAGE_MAKING_ROOM] = {"making room", STATE(STAGE_WRITING) | STATE(STAGE_SHARING)},
    [STAGE_WRITING] = {"writing parts", STATE(STAGE_COPYING) | STATE(STAGE_IDLE)},
    [STAGE_COPYING] = {"copying parts", STATE(STAGE_IDLE)},
    [STAGE_SHARING] = {"sharing parts", STATE(STAGE_WRITING_AND_COPYING) | STATE(STAGE_UNSHARING)},
    [STAGE_WRITING_AND_COPYING] = {"writing and copying parts", STATE(STAGE_UNSHARING)},
    [STAGE_UNSHARING] = {"unsharing parts", STATE(STAGE_IDLE)},
};

static void count_down(struct core *core, struct persist *persist);

static void task_ended(struct core *core, struct task *task)
{
    struct persist *persist = task->owner;
    if (task->error.code && !persist->error.code)
        persist->error = task->error;
    if (task->kind == TASK_WRITE_PART) {
        local_job_open(core, &task->job);
        persist->bytes += task->part.bytes;
        accounts_note_written(core, task->job.uid, task->error.code ? 0 : task->part.bytes);
    }
    count_down(core, persist);
}

static struct task *start_task(struct core *core, struct persist *persist, enum task_kind kind)
{
    struct task *task = emit_task(core, kind, persist->job, task_ended, persist);
    task->progressed = persist->progressed;
    persist->pending++;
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
        task->part.image = persist->sources[i].image;
        task->part.bytes = persist->sources[i].bytes;
    }
}

/* Directories are on the disk already. */
static struct room room_for(const struct persist *persist)
{
    struct room room = {0};
    for (size_t i = 0; i < persist->parts.count; i++) {
        room.quota_bytes += persist->sources[i].bytes;
        room.disk_bytes += persist->sources[i].image ? persist->sources[i].bytes : 0;
    }
    return room;
}

static void room_made(struct core *core, void *persist, const struct error *error)
{
    (void)error;
    count_down(core, persist);
}

static void pruned(struct core *core, void *owner, const struct error *reconcile_error)
{
    (void)reconcile_error;
    struct persist *persist = owner;
    final_states_give_way(core, persist->job, room_for(persist), room_made, persist);
}

/* A save that was queued starts as the last one commits, before what that replaced has gone. */
static void make_room(struct core *core, struct persist *persist)
{
    struct disk_limits limits = accounts_disk_limits(core);
    persist->pending++;
    if (!limits.quota_bytes &&
        disk_limits_check_reserve(&limits, core->disk, room_for(persist).quota_bytes,
                                  &(struct error){0}))
        pruned(core, persist, NULL);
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
    count_down(core, persist);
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
    persist->pending++;
    replicate_begin(core, persist->job, &so_far, &parts, persist->progressed, copies_made, persist);
}

static bool can_share(const struct persist *persist)
{
    for (size_t i = 0; i < persist->parts.count; i++)
        if (!persist->sources[i].image)
            return false;
    return persist->parts.count > 0 && persist->commit->copies > 1;
}

static enum stage next_stage(const struct persist *persist)
{
    bool wanted = persist->parts.count > 0 && !persist->error.code && !persist->abandoned;
    switch (persist->stage) {
    case STAGE_IDLE:
        return STAGE_MAKING_ROOM;
    case STAGE_MAKING_ROOM:
        return can_share(persist) ? STAGE_SHARING : STAGE_WRITING;
    case STAGE_WRITING:
        return wanted ? STAGE_COPYING : STAGE_IDLE;
    case STAGE_SHARING:
        return wanted ? STAGE_WRITING_AND_COPYING : STAGE_UNSHARING;
    case STAGE_WRITING_AND_COPYING:
        return STAGE_UNSHARING;
    default:
        return STAGE_IDLE;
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

static void advance(struct core *core, struct persist *persist)
{
    if (persist->stage == STAGE_WRITING || persist->stage == STAGE_UNSHARING)
        persist->images_freed(core, persist);
    enum stage stage = next_stage(persist);
    persist->stage = state_move(core, persist->job, rules, persist->stage, stage);
    if (stage == STAGE_IDLE) {
        finish(core, persist);
        return;
    }
    persist->pending = 1;
    if (stage == STAGE_MAKING_ROOM)
        make_room(core, persist);
    if (stage == STAGE_SHARING)
        start_for_each_part(core, persist, TASK_SHARE_IMAGE);
    if (stage == STAGE_WRITING || stage == STAGE_WRITING_AND_COPYING)
        start_for_each_part(core, persist, TASK_WRITE_PART);
    if (stage == STAGE_COPYING || stage == STAGE_WRITING_AND_COPYING)
        make_copies(core, persist);
    if (stage == STAGE_UNSHARING)
        start_task(core, persist, TASK_UNSHARE_IMAGES)->ref =
            checkpoint_ref_of(persist->commit->checkpoint);
    count_down(core, persist);
}

static void count_down(struct core *core, struct persist *persist)
{
    if (--persist->pending == 0)
        advance(core, persist);
}

void persist_add(struct persist *persist, uint32_t part, const struct source *source)
{
    if (!source->taken.text[0] && !source->image)
        return;
    size_t count = persist->parts.count;
    array_append(persist->sources, count, *source);
    numbers_add(&persist->parts, part);
}

void persist_begin(struct core *core, struct persist *persist)
{
    advance(core, persist);
}

bool persist_is_busy(const struct persist *persist)
{
    return persist->stage != STAGE_IDLE;
}

void persist_clear(struct persist *persist)
{
    message_free(persist->commit);
    numbers_clear(&persist->parts);
    copies_clear(&persist->copies);
    nodes_clear(&persist->copiers);
    free(persist->sources);
}
