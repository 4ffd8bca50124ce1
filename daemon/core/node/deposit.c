/*
 * Directories are written, and then copied from the disk. Images are hashed and shared, so that
 * other nodes fetch them from memory while they are written here.
 */
#include "daemon/core/node/deposit.h"

#include "common/scope.h"
#include "daemon/core/cluster/spread.h"
#include "daemon/core/node/account.h"
#include "daemon/core/node/final_states.h"
#include "daemon/core/node/shelf.h"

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

static void count_down(struct core *core, struct deposit *deposit);

static void task_ended(struct core *core, struct task *task)
{
    struct deposit *deposit = task->owner;
    if (task->error.code && !deposit->error.code)
        deposit->error = task->error;
    if (task->kind == TASK_WRITE_PART) {
        shelf_open(core, &task->job);
        deposit->bytes += task->part.bytes;
        accounts_note_written(core, task->job.uid, task->error.code ? 0 : task->part.bytes);
    }
    count_down(core, deposit);
}

static struct task *start_task(struct core *core, struct deposit *deposit, enum task_kind kind)
{
    struct task *task = emit_task(core, kind, deposit->job, task_ended, deposit);
    task->moved = deposit->moved;
    deposit->pending++;
    return task;
}

static void start_for_each_part(struct core *core, struct deposit *deposit, enum task_kind kind)
{
    for (size_t i = 0; i < deposit->parts.count; i++) {
        struct task *task = start_task(core, deposit, kind);
        task->bounds = accounts_bounds(core);
        task->part.commit = deposit->commit;
        task->part.number = deposit->parts.items[i];
        task->part.taken = deposit->sources[i].taken;
        task->part.image = deposit->sources[i].image;
        task->part.bytes = deposit->sources[i].bytes;
    }
}

/* Directories are on the disk already. */
static struct room room_for(const struct deposit *deposit)
{
    struct room room = {0};
    for (size_t i = 0; i < deposit->parts.count; i++) {
        room.quota_bytes += deposit->sources[i].bytes;
        room.disk_bytes += deposit->sources[i].image ? deposit->sources[i].bytes : 0;
    }
    return room;
}

static void room_made(struct core *core, void *deposit, const struct error *error)
{
    (void)error;
    count_down(core, deposit);
}

static void pruned(struct core *core, void *owner, const struct error *patrol_error)
{
    (void)patrol_error;
    struct deposit *deposit = owner;
    final_states_give_way(core, deposit->job, room_for(deposit), room_made, deposit);
}

/* A save that was queued starts as the last one commits, before what that replaced has gone. */
static void make_room(struct core *core, struct deposit *deposit)
{
    struct bounds bounds = accounts_bounds(core);
    deposit->pending++;
    if (!bounds.quota_bytes &&
        bounds_check_reserve(&bounds, core->disk, room_for(deposit).quota_bytes,
                             &(struct error){0}))
        pruned(core, deposit, NULL);
    else
        shelf_await(core, deposit->job, deposit->moved, pruned, deposit);
}

static void copies_made(struct core *core, void *owner, const struct spread_result *result)
{
    struct deposit *deposit = owner;
    for (size_t i = 0; i < result->asked.count; i++)
        nodes_add(&deposit->copiers, result->asked.items[i]);
    deposit->shortfall = result->shortfall;
    deposit->copies = spread_drop_spares(core, &result->copies, deposit->commit->copies);
    count_down(core, deposit);
}

static void make_copies(struct core *core, struct deposit *deposit)
{
    SCOPED(numbers_clear) struct numbers parts = {0};
    for (size_t i = 0; i < deposit->parts.count; i++)
        numbers_add(&parts, deposit->parts.items[i]);
    numbers_sort(&parts);
    Pb__Holding own =
        MESSAGE(holding, .node = core->settings.node, .n_parts = parts.count, .parts = parts.items);
    Pb__CommitRecord so_far = *deposit->commit;
    so_far.holdings = &(Pb__Holding *){&own};
    so_far.n_holdings = 1;
    deposit->pending++;
    spread_begin(core, deposit->job, &so_far, &parts, deposit->moved, copies_made, deposit);
}

static bool can_share(const struct deposit *deposit)
{
    for (size_t i = 0; i < deposit->parts.count; i++)
        if (!deposit->sources[i].image)
            return false;
    return deposit->parts.count > 0 && deposit->commit->copies > 1;
}

static enum stage next_stage(const struct deposit *deposit)
{
    bool wanted = deposit->parts.count > 0 && !deposit->error.code && !deposit->abandoned;
    switch (deposit->stage) {
    case STAGE_IDLE:
        return STAGE_MAKING_ROOM;
    case STAGE_MAKING_ROOM:
        return can_share(deposit) ? STAGE_SHARING : STAGE_WRITING;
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

static void finish(struct core *core, struct deposit *deposit)
{
    if (deposit->strict && !deposit->error.code)
        deposit->error = deposit->shortfall;
    if (deposit->error.code)
        error_set(&deposit->error, deposit->error.code, "on node %s, %s", core->settings.node_name,
                  deposit->error.text);
    deposit->done(core, deposit);
}

static void advance(struct core *core, struct deposit *deposit)
{
    if (deposit->stage == STAGE_WRITING || deposit->stage == STAGE_UNSHARING)
        deposit->images_freed(core, deposit);
    enum stage stage = next_stage(deposit);
    deposit->stage = state_move(core, deposit->job, rules, deposit->stage, stage);
    if (stage == STAGE_IDLE) {
        finish(core, deposit);
        return;
    }
    deposit->pending = 1;
    if (stage == STAGE_MAKING_ROOM)
        make_room(core, deposit);
    if (stage == STAGE_SHARING)
        start_for_each_part(core, deposit, TASK_SHARE_IMAGE);
    if (stage == STAGE_WRITING || stage == STAGE_WRITING_AND_COPYING)
        start_for_each_part(core, deposit, TASK_WRITE_PART);
    if (stage == STAGE_COPYING || stage == STAGE_WRITING_AND_COPYING)
        make_copies(core, deposit);
    if (stage == STAGE_UNSHARING)
        start_task(core, deposit, TASK_UNSHARE_IMAGES)->ref =
            checkpoint_ref_of(deposit->commit->checkpoint);
    count_down(core, deposit);
}

static void count_down(struct core *core, struct deposit *deposit)
{
    if (--deposit->pending == 0)
        advance(core, deposit);
}

void deposit_add(struct deposit *deposit, uint32_t part, const struct source *source)
{
    if (!source->taken.text[0] && !source->image)
        return;
    size_t count = deposit->parts.count;
    array_append(deposit->sources, count, *source);
    numbers_add(&deposit->parts, part);
}

void deposit_begin(struct core *core, struct deposit *deposit)
{
    advance(core, deposit);
}

bool deposit_is_busy(const struct deposit *deposit)
{
    return deposit->stage != STAGE_IDLE;
}

void deposit_clear(struct deposit *deposit)
{
    message_free(deposit->commit);
    numbers_clear(&deposit->parts);
    copies_clear(&deposit->copies);
    nodes_clear(&deposit->copiers);
    free(deposit->sources);
}
