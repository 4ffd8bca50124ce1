/* Routes each event to the parts of the core that it concerns. */
#include "daemon/core/core.h"

#include <stdlib.h>
#include <syslog.h>

#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/admin/auto_rebuild.h"
#include "daemon/core/admin/census.h"
#include "daemon/core/admin/drain.h"
#include "daemon/core/admin/node_stats.h"
#include "daemon/core/archive/adoption.h"
#include "daemon/core/archive/lease_tracker.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/known_nodes.h"
#include "daemon/core/cluster/liveness.h"
#include "daemon/core/cluster/membership_sync.h"
#include "daemon/core/cluster/registration.h"
#include "daemon/core/cluster/replicate.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/coordinator/clean_exit.h"
#include "daemon/core/coordinator/coordinator.h"
#include "daemon/core/coordinator/launch_end.h"
#include "daemon/core/maintenance/last_archiving.h"
#include "daemon/core/maintenance/orphans.h"
#include "daemon/core/maintenance/reconcile.h"
#include "daemon/core/node.h"
#include "daemon/core/replica/final_states.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/replica/resident.h"
#include "daemon/core/replica/temp_cleanup.h"
#include "daemon/core/request.h"
#include "daemon/core/state/progress.h"
#include "daemon/core/state/state.h"
#include "daemon/core/state/wall_clock.h"
#include "daemon/core/stop.h"
#include "daemon/core/worker/lifecycle.h"
#include "daemon/model/event.h"
#include "daemon/model/layout.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"
#include "daemon/model/settings.h"
#include "daemon/model/stats.h"
#include "daemon/model/validate.h"
#include "proto/limits.h"

struct core *core_new(const struct core_settings *settings)
{
    struct core *core = memory_new(struct core);
    core->settings = *settings;
    if (!settings->entries_per_change)
        core->settings.entries_per_change = LIMIT_ENTRIES_PER_CHANGE;
    core->catalog = settings->catalog_id;
    core->reconcile = reconcile_begin;
    core->membership = membership_new();
    core->registration = registration_new(settings);
    core->known_nodes = known_nodes_new(settings);
    core->archive_leases = lease_tracker_new();
    core->archive_monitor = archive_monitor_new();
    struct list *lists[] = {&core->tasks,       &core->rpcs,
                            &core->drains,      &core->sessions,
                            &core->groups,      &core->leases,
                            &core->fetches,     &core->replica_requests,
                            &core->local_jobs,  &core->takeovers,
                            &core->attempts,    &core->remote_leases,
                            &core->readers,     &core->record_watches,
                            &core->accounts,    &core->leftovers,
                            &core->exits,       &core->released_jobs,
                            &core->inventories, &core->adoptions,
                            &core->residents,   &core->unrecorded_ends,
                            &core->replications};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);
    return core;
}

void core_free(struct core *core)
{
    node_free(core);
    final_states_free(core);
    clean_exits_free(core);
    launch_ends_free(core);
    census_free(core->census);
    membership_free(core->membership);
    free(core->registration);
    known_nodes_free(core->known_nodes);
    lease_tracker_free(core->archive_leases);
    free(core->archive_monitor);
    free(core->actions);
    free(core);
}

static void receive_peer_message(struct core *core, const struct event *event)
{
    Pb__Peer *message = pb__peer__unpack(NULL, event->size, event->data);
    if (!message || validate_find_invalid(message)) {
        emit_log(core, LOG_WARNING, NULL, "dropped a malformed message from another node");
        message_free(message);
        return;
    }
    liveness_note_message(core, event->node);
    struct job job;
    job_init(&job, message->uid, message->job);
    if (!coordinator_receive(core, event->node, &job, message))
        node_receive(core, event->node, &job, message);
    message_free(message);
}

static void tick(struct core *core)
{
    core->ticked_ms = core->now.steady_ms;
    progress_tick(core);
    liveness_tick(core);
    membership_sync_advance(core);
    archive_monitor_tick(core);
    rpcs_tick(core);
    replications_tick(core);
    drains_tick(core);
    orphans_tick(core);
    adoptions_tick(core);
    auto_rebuild_tick(core);
    last_archiving_tick(core);
    node_tick(core);
    coordinator_tick(core);
}

static void lose_peer(struct core *core, uint64_t node, int64_t silent_ms)
{
    liveness_note_loss(core, node, silent_ms);
    rpcs_lose_node(core, node);
    node_lose_peer(core, node, silent_ms);
    coordinator_lose_node(core, node, silent_ms);
}

static void handle(struct core *core, const struct event *event)
{
    switch (event->kind) {
    case EVENT_START:
        core->started = core->now;
        wall_clock_start(&core->wall_clock, core->now, core->settings.idle_timeout_ms);
        node_recover(core);
        break;
    case EVENT_TICK:
        tick(core);
        break;
    case EVENT_STOP:
        stop_begin(core);
        tick(core);
        break;
    case EVENT_RETUNE:
        core->settings.tuning = *event->tuning;
        break;
    case EVENT_CONNECTED:
        session_open(core, event->connection, event->caller);
        break;
    case EVENT_FRAME:
        request_read_frame(core, event->connection, event->data, event->size);
        break;
    case EVENT_OVERSIZED_FRAME:
        request_refuse_frame(core, event->connection, event->size);
        break;
    case EVENT_DISCONNECTED:
        session_disconnect(core, event->connection);
        break;
    case EVENT_PEER_MESSAGE:
        receive_peer_message(core, event);
        break;
    case EVENT_PEER_LOST:
        lose_peer(core, event->node, event->silent_ms);
        break;
    case EVENT_TASK_DONE:
        temp_cleanup_note(core, event->task);
        residents_note_task(core, event->task);
        archive_monitor_note(core, event->task);
        task_finish(core, event->task);
        break;
    case EVENT_QUERY_DONE:
        query_finish(core, event->query);
        break;
    }
}

static void do_due_work(struct core *core)
{
    while (core->due.membership_sync || core->due.reconcile_all || core->due.request_retry) {
        if (core->due.membership_sync) {
            core->due.membership_sync = false;
            membership_sync_advance(core);
        } else if (core->due.reconcile_all) {
            core->due.reconcile_all = false;
            local_jobs_reconcile_soon(core);
        } else {
            core->due.request_retry = false;
            requests_retry(core);
        }
    }
    if (core->due.changed_nodes.count)
        local_jobs_note_nodes(core, &core->due.changed_nodes);
    nodes_clear(&core->due.changed_nodes);
}

int64_t core_step(struct core *core, const struct event *event, struct moment now)
{
    core->now = now;
    wall_clock_advance(&core->wall_clock, now);
    handle(core, event);
    do_due_work(core);
    stop_advance(core);
    bool idle = !*core->settings.address && list_is_empty(&core->sessions) &&
                !stop_has_jobs(core) && list_is_empty(&core->tasks) && !core->stop_asked_ms &&
                core->membership->open && list_is_empty(&core->residents);
    return core->ticked_ms + (idle ? IDLE_TICK_MS : TICK_MS);
}

bool core_next_action(struct core *core, struct action *action)
{
    if (core->actions_taken == core->action_count) {
        core->actions_taken = core->action_count = 0;
        return false;
    }
    *action = core->actions[core->actions_taken++];
    return true;
}

bool core_has_attempts(const struct core *core)
{
    return !list_is_empty(&core->attempts);
}

struct stats core_stats(const struct core *core)
{
    return node_stats(core);
}

void core_list_jobs(const struct core *core, struct stats *stats)
{
    node_stats_add_jobs(core, stats);
}
