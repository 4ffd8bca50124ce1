/* Routes each event to the parts of the core that it concerns. */
#include "common/scope.h"
#include "daemon/core/cluster/archive_watch.h"
#include "daemon/core/cluster/drain.h"
#include "daemon/core/cluster/enrolment.h"
#include "daemon/core/cluster/orphans.h"
#include "daemon/core/cluster/roster.h"
#include "daemon/core/coordinator/coordinator.h"
#include "daemon/core/coordinator/exits.h"
#include "daemon/core/node/final_states.h"
#include "daemon/core/node/litter.h"
#include "daemon/core/node/node.h"
#include "daemon/core/sense.h"

struct core *core_new(const struct core_settings *settings)
{
    struct core *core = memory_new(struct core);
    core->settings = *settings;
    core->catalog = settings->catalog_id;
    core->roster = roster_new();
    core->enrolment = enrolment_new();
    core->archive_watch = archive_watch_new();
    struct list *lists[] = {&core->tasks,    &core->errands,      &core->drains,   &core->sessions,
                            &core->crews,    &core->holds,        &core->supplies, &core->orders,
                            &core->shelves,  &core->claims,       &core->attempts, &core->loans,
                            &core->readings, &core->lookouts,     &core->accounts, &core->litter,
                            &core->exits,    &core->released_jobs};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);
    return core;
}

void core_free(struct core *core)
{
    node_free(core);
    final_states_free(core);
    exits_free(core);
    roster_free(core->roster);
    free(core->enrolment);
    free(core->archive_watch);
    free(core->actions);
    free(core);
}

static void receive_peer_message(struct core *core, const struct event *event)
{
    Pb__Peer *message = pb__peer__unpack(NULL, event->size, event->data);
    if (!message || sense_find_nonsense(message)) {
        emit_log(core, LOG_WARNING, NULL, "dropped a malformed message from another node");
        message_free(message);
        return;
    }
    roster_hear(core, event->node);
    struct job job;
    job_init(&job, message->uid, message->job);
    if (!coordinator_receive(core, event->node, &job, message))
        node_receive(core, event->node, &job, message);
    message_free(message);
}

static void notice_progress(struct core *core)
{
    core->disk_moved = false;
    list_each (struct task, task, &core->tasks, link) {
        uint64_t progress = task->progress;
        /* Nothing is queued behind a scrub. */
        core->disk_moved |= progress != task->seen_progress && task->kind != TASK_SCRUB_PART;
        if (task->moved && progress != task->seen_progress)
            *task->moved = true;
        task->seen_progress = progress;
    }
}

static void tick(struct core *core)
{
    core->ticked_ms = core->now.steady_ms;
    notice_progress(core);
    roster_tick(core);
    archive_watch_tick(core);
    errands_tick(core);
    drains_tick(core);
    orphans_tick(core);
    node_tick(core);
    coordinator_tick(core);
}

static void lose_peer(struct core *core, uint64_t node, int64_t silent_ms)
{
    roster_lose(core, node, silent_ms);
    errands_lose_node(core, node);
    node_lose_peer(core, node, silent_ms);
    coordinator_lose_node(core, node, silent_ms);
}

static bool has_jobs(const struct core *core)
{
    return !list_is_empty(&core->crews) || !list_is_empty(&core->claims) ||
           !list_is_empty(&core->attempts);
}

/* Once the workers are served, work in the background is cut short: a patrol takes it up again. */
static void wind_down(struct core *core)
{
    if (!core->winding_down)
        emit(core, (struct action){.kind = ACTION_WINDING_DOWN});
    core->winding_down = true;
    errands_tick(core);
    list_each (struct task, task, &core->tasks, link)
        task->cancelled = true;
    if (list_is_empty(&core->tasks) && core->queries == 0 && list_is_empty(&core->sessions) &&
        list_is_empty(&core->supplies) && list_is_empty(&core->errands))
        emit(core, (struct action){.kind = ACTION_STOPPED});
}

static void handle(struct core *core, const struct event *event)
{
    switch (event->kind) {
    case EVENT_START:
        core->started = core->now;
        wall_clock_start(&core->wall_clock, core->now);
        node_recover(core);
        break;
    case EVENT_TICK:
        tick(core);
        break;
    case EVENT_STOP:
        core->stopping = true;
        tick(core);
        break;
    case EVENT_RETUNE:
        core->settings.tuning = *event->tuning;
        break;
    case EVENT_CONNECTED:
        node_connect(core, event->connection, event->caller);
        break;
    case EVENT_FRAME:
        node_read_frame(core, event->connection, event->data, event->size);
        break;
    case EVENT_OVERSIZED_FRAME:
        node_refuse_frame(core, event->connection, event->size);
        break;
    case EVENT_DISCONNECTED:
        node_disconnect(core, event->connection);
        break;
    case EVENT_PEER_MESSAGE:
        receive_peer_message(core, event);
        break;
    case EVENT_PEER_LOST:
        lose_peer(core, event->node, event->silent_ms);
        break;
    case EVENT_TASK_DONE:
        litter_note(core, event->task);
        archive_watch_note(core, event->task);
        task_finish(core, event->task);
        break;
    case EVENT_QUERY_DONE:
        query_finish(core, event->query);
        break;
    }
}

int64_t core_step(struct core *core, const struct event *event, struct moment now)
{
    core->now = now;
    wall_clock_advance(&core->wall_clock, now);
    handle(core, event);
    if (core->stopping && !has_jobs(core))
        wind_down(core);
    bool idle = !*core->settings.address && list_is_empty(&core->sessions) && !has_jobs(core) &&
                list_is_empty(&core->tasks) && !core->stopping;
    return core->ticked_ms + (idle ? IDLE_TICK_MS : TICK_MS);
}
