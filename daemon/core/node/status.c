#include "daemon/core/node/status.h"

#include "common/scope.h"
#include "daemon/core/node/account.h"
#include "daemon/core/node/inspect.h"

static void send_status(struct core *core, struct task *task)
{
    struct session *session = task->owner;
    accounts_update(core, task);
    SCOPED(figures_clear) struct figures figures = core_figures(core);
    Pb__Status status = MESSAGE(
        status, .pid = core->settings.pid,
        .uptime_ms = core->now.steady_ms - core->started.steady_ms,
        .catalog = (char *)core->settings.catalog, .catalog_problem = WIRE_ERROR(&figures.problem),
        .workers = figures.workers, .running_jobs = figures.running_jobs,
        .saves_in_flight = figures.saves_in_flight, .snapshot_bytes = figures.snapshot_bytes,
        .snapshot_budget_bytes = figures.snapshot_budget_bytes,
        .disk_free_bytes = figures.disk_free_bytes, .disk_total_bytes = figures.disk_total_bytes,
        .disk_reserve_bytes = figures.disk_reserve_bytes,
        .archive_problem = WIRE_ERROR(&figures.archive_problem),
        .has_is_volatile = figures.is_volatile, .is_volatile = figures.is_volatile,
        .has_archive_is_volatile = figures.archive_is_volatile,
        .archive_is_volatile = figures.archive_is_volatile);
    if (task->error.code)
        session_finish(core, session, &task->error);
    else
        session_reply(core, session, REPLY(STATUS, status, &status));
    session_unref(core, session);
}

void status_report(struct core *core, struct session *session)
{
    accounts_measure(core, WALK_NOTHING, send_status, session_ref(session));
}

static void send_account(struct core *core, struct session *session, const struct account *account,
                         const struct disk_use *use)
{
    const struct quota *quota = &core->settings.tuning.quota;
    Pb__UsageRow row = MESSAGE(
        usage_row, .uid = account->uid, .disk_bytes = account_disk_bytes(account),
        .has_unsaved_bytes = true, .unsaved_bytes = account->writing_bytes + account->taken_bytes,
        .has_snapshot_bytes = true, .snapshot_bytes = account->snapshot_bytes,
        .has_connections = true, .connections = account->connections,
        .has_disk_quota_bytes = quota->disk_bytes != 0, .disk_quota_bytes = quota->disk_bytes,
        .has_snapshot_quota_bytes = quota->snapshot_bytes != 0,
        .snapshot_quota_bytes = quota->snapshot_bytes,
        .has_connection_quota = quota->connections && !uid_is_administrator(core, account->uid),
        .connection_quota = quota->connections);
    session_send(core, session, REPLY(USAGE_ROW, usage_row, &row));
    for (const struct job_use *job = use->jobs; job && job < use->jobs + use->job_count; job++) {
        row = (Pb__UsageRow)MESSAGE(usage_row, .uid = job->uid, .job = job->name,
                                    .disk_bytes = job->bytes);
        if (job->uid == account->uid)
            session_send(core, session, REPLY(USAGE_ROW, usage_row, &row));
    }
}

static void send_usage(struct core *core, struct task *task)
{
    struct session *session = task->owner;
    accounts_update(core, task);
    list_each (struct account, account, &core->accounts, in_core)
        if (!task->error.code &&
            (account->uid == session->job.uid || inspect_is_of_everyone(core, session)))
            send_account(core, session, account, &task->disk);
    session_finish(core, session, &task->error);
    session_unref(core, session);
}

void status_list_usage(struct core *core, struct session *session)
{
    if (!inspect_select_job(core, session))
        return;
    enum walk_scope scope = inspect_is_of_everyone(core, session) ? WALK_ALL_USERS : WALK_ONE_USER;
    accounts_measure(core, scope, send_usage, session_ref(session))->job = session->job;
}
