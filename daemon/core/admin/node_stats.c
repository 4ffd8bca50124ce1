#include "daemon/core/admin/node_stats.h"

#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/cluster/summary.h"
#include "daemon/core/cluster/trust.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/coordinator/health.h"
#include "daemon/core/replica/account.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/replica/resident.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/local_group.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/disk_limits.h"
#include "daemon/model/job_table.h"
#include "daemon/model/layout.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"
#include "daemon/model/stats.h"

static void count_workers(const struct core *core, struct stats *stats)
{
    list_each (struct local_group, group, &core->groups, in_core) {
        uint32_t workers = 0;
        list_each (struct session, worker, &group->sessions, in_group)
            workers += worker->state == SESSION_ADMITTED || worker->state == SESSION_WORKING;
        stats->workers += workers;
        stats->running_jobs += workers > 0;
        stats->saves_in_flight += (uint32_t)list_length(&group->saves);
    }
}

static void count_nodes(const struct core *core, struct stats *stats)
{
    const struct membership *membership = core->membership;
    for (size_t i = 0; i < membership->count; i++) {
        const struct peer *peer = membership->ring[i];
        if (peer->record->mode != PB__NODE_MODE__GONE)
            ++*(peer->down ? &stats->nodes_down : &stats->nodes_up);
        if (peer_is_slow(core, peer) && !peer->down)
            names_add(&stats->slow_nodes, peer->record->name);
    }
}

static void add_job(const struct core *core, const struct job *job, const struct summary *summary,
                    const struct attempt *running, struct stats *stats)
{
    const Pb__CommitRecord *newest = summary->newest;
    struct job_stats added = {
        .uid = job->uid,
        .name = memory_copy_text(job->name),
        .running = running != NULL,
        .started_ms = summary->started_ms,
        .saved_ms = newest ? newest->checkpoint->created_ms : 0,
        .copies = newest ? summary_copies(core, newest) : 0,
        .wanted_copies = newest ? summary_wanted_copies(core, newest) : 0,
        .archived_until_ms =
            core->membership->has_archive && newest && newest->archival != PB__ARCHIVAL__ARCHIVED
                ? summary->archived_until_ms
                : 0,
        .stalled_ranks = running ? health_count_stalled(running) : 0,
        .failed_saves = running ? running->failing : 0,
        .failures_in_a_row = summary->failures_in_a_row,
        .last_active_ms = summary->last_active_ms,
        .bytes = summary->bytes,
    };
    array_append(stats->jobs, stats->job_count, added);
}

static const struct attempt *find_running(const struct core *core, const struct job *job)
{
    const struct attempt *running = NULL;
    const struct list *attempts = job_table_find(&core->attempts_by_job, job);
    list_each (struct attempt, attempt, attempts, in_job)
        if (!attempt_is_superseded(attempt))
            running = attempt;
    return running;
}

/* An attempt knows of each commit at once, and a reconcile of the copies that were made since. */
static void add_running(const struct core *core, const struct attempt *attempt, struct stats *stats)
{
    SCOPED(summary_clear) struct summary own = summary_of(&attempt->ledger);
    struct summary summary = own;
    const struct local_job *local_job = local_job_find(core, &attempt->job);
    Pb__CommitRecord *reconciled = local_job ? local_job->summary.newest : NULL;
    if (own.newest && reconciled && reconciled->checkpoint->id == own.newest->checkpoint->id)
        summary.newest = reconciled;
    if (local_job && local_job->summary.archived_until_ms > summary.archived_until_ms)
        summary.archived_until_ms = local_job->summary.archived_until_ms;
    add_job(core, &attempt->job, &summary, attempt, stats);
}

void node_stats_add_jobs(const struct core *core, struct stats *stats)
{
    list_each (struct attempt, attempt, &core->attempts, in_core)
        if (attempt == find_running(core, &attempt->job))
            add_running(core, attempt, stats);
    list_each (struct local_job, local_job, &core->local_jobs, in_core)
        if (local_job->summary.attempt && !find_running(core, &local_job->job))
            add_job(core, &local_job->job, &local_job->summary, NULL, stats);
}

static void list_users(const struct core *core, struct stats *stats)
{
    list_each (struct account, account, &core->accounts, in_core)
        array_append(stats->users, stats->user_count,
                     ((struct user_stats){account->uid, account_disk_bytes(account),
                                          account->snapshot_bytes, account->connections}));
}

struct stats node_stats(const struct core *core)
{
    struct disk_limits limits = accounts_disk_limits(core);
    struct stats stats = {
        .counters = core->counters,
        .problem = core->membership->problem,
        .stopping = core->stop_asked_ms != 0,
        .disk_problem = core->disk_problem,
        .is_volatile = core->settings.is_volatile,
        .archive_is_volatile = archive_is_in_memory(core),
        .started_ms = core->started.unix_ms,
        .connections = (uint32_t)core->connection_count,
        .snapshot_bytes = core->snapshot_bytes,
        .resident_bytes = residents_bytes(core),
        .snapshot_budget_bytes = core->settings.tuning.snapshot_budget_bytes,
        .disk_free_bytes = core->disk.free_bytes,
        .disk_total_bytes = core->disk.total_bytes,
        .disk_reserve_bytes = disk_limits_reserve_bytes(&limits, core->disk),
    };
    trust_check(core, &stats.problem);
    archive_check(core, &stats.archive_problem);
    count_workers(core, &stats);
    count_nodes(core, &stats);
    list_users(core, &stats);
    return stats;
}
