/* Routes each event to the half of the core that it concerns: the node, or a coordinator. */
#include "daemon/core/coordinator/coordinator.h"
#include "daemon/core/node/node.h"
#include "daemon/core/state.h"

struct core *core_new(const struct core_settings *settings)
{
    struct core *core = memory_new(struct core);
    core->settings = *settings;
    list_init(&core->tasks);
    list_init(&core->sessions);
    list_init(&core->crews);
    list_init(&core->holds);
    list_init(&core->blocked_jobs);
    list_init(&core->claims);
    list_init(&core->attempts);
    return core;
}

void core_free(struct core *core)
{
    node_free(core);
    free(core->actions);
    free(core);
}

static void receive_peer_message(struct core *core, const struct event *event)
{
    Pb__Peer *message = pb__peer__unpack(NULL, event->size, event->data);
    if (!message) {
        emit_log(core, LOG_WARNING, NULL, "dropped a malformed message from another node");
        return;
    }
    struct job job;
    job_init(&job, message->uid, message->job);
    if (!coordinator_receive(core, event->node, &job, message))
        node_receive(core, event->node, &job, message);
    message_free(message);
}

static void notice_progress(struct core *core)
{
    list_each (struct task, task, &core->tasks, link) {
        uint64_t progress = task->progress;
        if (task->moved && progress != task->seen_progress)
            *task->moved = true;
        task->seen_progress = progress;
    }
}

static void handle(struct core *core, const struct event *event)
{
    switch (event->kind) {
    case EVENT_START:
        core->started = core->now;
        node_recover(core);
        break;
    case EVENT_TICK:
        core->next_tick_ms = core->now.steady_ms + TICK_MS;
        notice_progress(core);
        node_tick(core);
        coordinator_tick(core);
        break;
    case EVENT_STOP:
        core->stopping = true;
        node_tick(core);
        break;
    case EVENT_CONNECTED:
        node_connect(core, event->connection, event->uid, event->pid);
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
    case EVENT_TASK_DONE:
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
    handle(core, event);

    if (!list_is_empty(&core->sessions) || !list_is_empty(&core->claims) ||
        !list_is_empty(&core->attempts))
        return core->next_tick_ms;
    if (core->stopping && list_is_empty(&core->tasks) && core->queries == 0)
        emit(core, (struct action){.kind = ACTION_STOPPED});
    return CORE_NO_DEADLINE;
}
