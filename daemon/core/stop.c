/*
 * 1. If it has workers, it goes on serving them until their newest checkpoints are archived, and
 *    they have a coordinator. So a slow archive does not keep them without a daemon in a restart.
 *    If it has the catalog, other nodes first commit what is staged, since they may be next.
 * 2. It commits the saves that have begun, and sends its workers away: see worker/dismissal.c.
 * 3. It waits until those are archived too, but only briefly if workers await the next daemon.
 * 4. It releases its lease on the archive, and cuts short all other work.
 *
 * The runtime ends the process if all this takes longer than stop-timeout.
 */
#include "daemon/core/stop.h"

#include "daemon/base/list.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/coordinator/launch_end.h"
#include "daemon/core/maintenance/last_archiving.h"
#include "daemon/core/replica/resident.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/dismissal.h"
#include "daemon/model/event.h"
#include "daemon/model/task.h"

enum {
    /* How long a request to a store that is stuck may take to notice that it was cancelled. */
    CANCEL_MS = 1500
};

bool stop_has_jobs(const struct core *core)
{
    return !list_is_empty(&core->groups) || !list_is_empty(&core->takeovers) ||
           !list_is_empty(&core->attempts);
}

/* Once the workers are served, work in the background is cut short: a reconcile takes it up again.
 */
static void wind_down(struct core *core)
{
    if (!core->winding_down)
        emit(core, (struct action){.kind = ACTION_WINDING_DOWN});
    core->winding_down = true;
    rpcs_tick(core);
    residents_drop_all(core);
    bool is_short = core->has_lost_staged || (core->has_left_unarchived && !core->has_sent_away);
    list_each (struct task, task, &core->tasks, link)
        task->cancelled = true;
    if (list_is_empty(&core->tasks) && core->queries == 0 && list_is_empty(&core->sessions) &&
        list_is_empty(&core->fetches) && list_is_empty(&core->rpcs))
        emit(core, (struct action){.kind = is_short ? ACTION_STOPPED_SHORT : ACTION_STOPPED});
}

/* That many tenths into the stop's time-out. */
static int64_t deadline_ms(const struct core *core, int64_t tenths)
{
    int64_t timeout_ms = core->settings.tuning.stop_timeout_ms;
    timeout_ms -= timeout_ms / 3 < CANCEL_MS ? timeout_ms / 3 : CANCEL_MS;
    return core->stop_asked_ms + timeout_ms * tenths / 10;
}

static void node_flushed(struct core *core, void *owner, uint64_t node, const Pb__RpcReply *reply,
                         const struct error *error)
{
    (void)owner, (void)node, (void)reply, (void)error;
    core->catalog_stop.awaited_nodes--;
}

static bool is_late(struct core *core, void *owner, uint64_t node, int64_t waited_ms,
                    int64_t silent_ms)
{
    (void)owner, (void)node, (void)waited_ms;
    return silent_ms >= core->settings.failure_timeout_ms / 2 ||
           core->now.steady_ms >= deadline_ms(core, 6);
}

static void have_others_flush(struct core *core)
{
    for (size_t i = 0; i < core->membership->count; i++) {
        const struct peer *peer = core->membership->ring[i];
        if (peer->down || peer->record->node == core->settings.node ||
            peer->record->mode == PB__NODE_MODE__GONE)
            continue;
        core->catalog_stop.awaited_nodes++;
        rpc_send(core, peer->record->node, NULL, PEER(CATALOG_STOP, catalog_stop, EMPTY_MESSAGE),
                 &(struct rpc_handler){.done = node_flushed, .is_late = is_late});
    }
}

static bool must_go_on_serving(const struct core *core)
{
    return core->last_archiving ||
           (!core->stopping && (core->catalog_stop.awaited_nodes || dismissal_must_wait(core)));
}

void stop_begin(struct core *core)
{
    core->stop_asked_ms = core->now.steady_ms;
    if (stop_has_jobs(core))
        last_archiving_begin(core, deadline_ms(core, 7));
    if (core->settings.serves_catalog)
        have_others_flush(core);
    core->stopping = !must_go_on_serving(core);
}

void stop_advance(struct core *core)
{
    if (!core->stop_asked_ms || must_go_on_serving(core))
        return;
    core->stopping = true;
    if (stop_has_jobs(core) || launch_ends_are_under_way(core))
        return;
    if (!core->has_archived_last) {
        int64_t soon_ms = core->now.steady_ms + core->settings.failure_timeout_ms / 2;
        core->has_archived_last = true;
        last_archiving_begin(core, core->has_sent_away && soon_ms < deadline_ms(core, 9)
                                       ? soon_ms
                                       : deadline_ms(core, 9));
    }
    if (!core->last_archiving && archive_monitor_release(core))
        wind_down(core);
}
