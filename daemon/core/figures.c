#include "common/scope.h"
#include "daemon/core/cluster/archive_watch.h"
#include "daemon/core/cluster/enrolment.h"
#include "daemon/core/cluster/roster.h"
#include "daemon/core/coordinator/health.h"
#include "daemon/core/node/account.h"
#include "daemon/core/node/crew.h"
#include "daemon/core/node/shelf.h"

static void count_workers(const struct core *core, struct figures *figures)
{
    list_each (struct crew, crew, &core->crews, in_core) {
        uint32_t workers = 0;
        list_each (struct session, worker, &crew->sessions, in_crew)
            workers += worker->state == SESSION_ADMITTED || worker->state == SESSION_WORKING;
        figures->workers += workers;
        figures->running_jobs += workers > 0;
        figures->saves_in_flight += (uint32_t)list_length(&crew->batches);
    }
}

static void count_nodes(const struct roster *roster, struct figures *figures)
{
    for (size_t i = 0; i < roster->count; i++) {
        const struct peer *peer = roster->ring[i];
        if (peer->record->mode != PB__NODE_MODE__GONE)
            ++*(peer->down ? &figures->nodes_down : &figures->nodes_up);
    }
}

static void add_job(const struct core *core, const struct job *job, const struct summary *summary,
                    const struct attempt *running, struct figures *figures)
{
    const Pb__CommitRecord *newest = summary->newest;
    struct job_figures added = {
        .uid = job->uid,
        .name = memory_copy_text(job->name),
        .running = running != NULL,
        .started_ms = summary->started_ms,
        .saved_ms = newest ? newest->checkpoint->created_ms : 0,
        .copies = newest ? summary_copies(core, newest) : 0,
        .wanted_copies = newest ? summary_wanted_copies(core, newest) : 0,
        .stalled_ranks = running ? health_count_stalled(running) : 0,
        .failed_saves = running ? running->failing : 0,
        .bytes = summary->bytes,
    };
    array_append(figures->jobs, figures->job_count, added);
}

static const struct attempt *find_running(const struct core *core, const struct job *job)
{
    const struct attempt *running = NULL;
    const struct list *attempts = job_index_find(&core->attempts_by_job, job);
    list_each (struct attempt, attempt, attempts, in_job)
        if (!attempt_is_superseded(attempt))
            running = attempt;
    return running;
}

/* An attempt knows of each commit at once, and a patrol of the copies that were made since. */
static void add_running(const struct core *core, const struct attempt *attempt,
                        struct figures *figures)
{
    SCOPED(summary_clear) struct summary own = summary_of(&attempt->ledger);
    struct summary summary = own;
    const struct shelf *shelf = shelf_find(core, &attempt->job);
    Pb__CommitRecord *patrolled = shelf ? shelf->summary.newest : NULL;
    if (own.newest && patrolled && patrolled->checkpoint->id == own.newest->checkpoint->id)
        summary.newest = patrolled;
    add_job(core, &attempt->job, &summary, attempt, figures);
}

void core_list_jobs(const struct core *core, struct figures *figures)
{
    list_each (struct attempt, attempt, &core->attempts, in_core)
        if (attempt == find_running(core, &attempt->job))
            add_running(core, attempt, figures);
    list_each (struct shelf, shelf, &core->shelves, in_core)
        if (shelf->summary.attempt && !find_running(core, &shelf->job))
            add_job(core, &shelf->job, &shelf->summary, NULL, figures);
}

static void list_users(const struct core *core, struct figures *figures)
{
    list_each (struct account, account, &core->accounts, in_core)
        array_append(figures->users, figures->user_count,
                     ((struct user_figures){account->uid, account_disk_bytes(account),
                                            account->snapshot_bytes, account->connections}));
}

struct figures core_figures(const struct core *core)
{
    struct bounds bounds = accounts_bounds(core);
    struct figures figures = {
        .counters = core->counters,
        .problem = core->roster->trouble,
        .stopping = core->stopping,
        .is_volatile = core->settings.is_volatile,
        .archive_is_volatile = archive_watch_is_volatile(core),
        .started_ms = core->started.unix_ms,
        .connections = (uint32_t)core->connection_count,
        .snapshot_bytes = core->snapshot_bytes,
        .snapshot_budget_bytes = core->settings.tuning.snapshot_budget_bytes,
        .disk_free_bytes = core->disk.free_bytes,
        .disk_total_bytes = core->disk.total_bytes,
        .disk_reserve_bytes = bounds_reserve_bytes(&bounds, core->disk),
    };
    enrolment_trust(core, &figures.problem);
    archive_watch_check(core, &figures.archive_problem);
    count_workers(core, &figures);
    count_nodes(core->roster, &figures);
    list_users(core, &figures);
    return figures;
}

void figures_clear(struct figures *figures)
{
    for (size_t i = 0; i < figures->job_count; i++)
        free(figures->jobs[i].name);
    free(figures->jobs);
    free(figures->users);
    *figures = (struct figures){0};
}
