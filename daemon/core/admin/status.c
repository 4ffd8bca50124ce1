#include "daemon/core/admin/status.h"

#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/admin/node_stats.h"
#include "daemon/core/admin/selection.h"
#include "daemon/core/cluster/trust.h"
#include "daemon/core/replica/account.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/disk_limits.h"
#include "daemon/model/message.h"
#include "daemon/model/settings.h"
#include "daemon/model/stats.h"
#include "daemon/model/task.h"

static void send_status(struct core *core, struct task *task)
{
    struct session *session = task->owner;
    accounts_update(core, task);
    SCOPED(stats_clear) struct stats stats = node_stats(core);
    Pb__Status status = MESSAGE(
        status, .pid = core->settings.pid,
        .uptime_ms = core->now.steady_ms - core->started.steady_ms,
        .catalog = (char *)core->settings.catalog, .catalog_problem = WIRE_ERROR(&stats.problem),
        .workers = stats.workers, .running_jobs = stats.running_jobs,
        .saves_in_flight = stats.saves_in_flight, .snapshot_bytes = stats.snapshot_bytes,
        .snapshot_budget_bytes = stats.snapshot_budget_bytes, .has_resident_bytes = true,
        .resident_bytes = stats.resident_bytes, .disk_free_bytes = stats.disk_free_bytes,
        .disk_total_bytes = stats.disk_total_bytes, .disk_reserve_bytes = stats.disk_reserve_bytes,
        .archive = (char *)core->settings.archive, .disk_problem = WIRE_ERROR(&stats.disk_problem),
        .archive_problem = WIRE_ERROR(&stats.archive_problem), .has_is_volatile = stats.is_volatile,
        .is_volatile = stats.is_volatile, .has_archive_is_volatile = stats.archive_is_volatile,
        .archive_is_volatile = stats.archive_is_volatile, .has_trust = true,
        .trust = (Pb__Trust)trust_check(core, &(struct error){0}));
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

void status_answer_probe(struct core *core, struct rpc_caller caller)
{
    Pb__NodeDisk disk = MESSAGE(node_disk, .free_bytes = core->disk.free_bytes,
                                .total_bytes = core->disk.total_bytes);
    list_each (struct account, account, &core->accounts, in_core)
        disk.stored_bytes += account_disk_bytes(account);
    rpc_finish_with(core, caller, (Pb__RpcReply)MESSAGE(rpc_reply, .disk = &disk));
}

static void add_account(const struct core *core, const struct account *account,
                        const struct disk_use *use, Pb__RpcReply *rows)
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
    array_append(rows->usage, rows->n_usage, message_copy(&row));
    for (const struct job_use *job = use->jobs; job && job < use->jobs + use->job_count; job++) {
        row = (Pb__UsageRow)MESSAGE(usage_row, .uid = job->uid, .job = job->name,
                                    .disk_bytes = job->bytes);
        if (job->uid == account->uid)
            array_append(rows->usage, rows->n_usage, message_copy(&row));
    }
}

/* The caller frees its rows. */
static Pb__RpcReply list_usage(struct core *core, const struct task *task)
{
    Pb__RpcReply rows = PB__RPC_REPLY__INIT;
    accounts_update(core, task);
    list_each (struct account, account, &core->accounts, in_core)
        if (!task->error.code &&
            (task->disk.scope == WALK_ALL_USERS || account->uid == task->job.uid))
            add_account(core, account, &task->disk, &rows);
    return rows;
}

static void send_usage(struct core *core, struct task *task)
{
    struct session *session = task->owner;
    Pb__RpcReply rows = list_usage(core, task);
    for (size_t i = 0; i < rows.n_usage; i++)
        session_send(core, session, REPLY(USAGE_ROW, usage_row, rows.usage[i]));
    messages_free(rows.usage, rows.n_usage);
    session_finish(core, session, &task->error);
    session_unref(core, session);
}

void status_list_usage(struct core *core, struct session *session)
{
    if (!selection_choose_job(core, session))
        return;
    enum walk_scope scope =
        selection_is_of_everyone(core, session) ? WALK_ALL_USERS : WALK_ONE_USER;
    accounts_measure(core, scope, send_usage, session_ref(session))->job = session->job;
}

static void reply_usage(struct core *core, struct task *task)
{
    scoped_memory struct rpc_caller *caller = task->owner;
    Pb__RpcReply rows = list_usage(core, task);
    rows.failure = WIRE_ERROR(&task->error);
    rpc_finish_with(core, *caller, rows);
    messages_free(rows.usage, rows.n_usage);
}

void status_answer_usage(struct core *core, struct rpc_caller caller,
                         const Pb__UsageRequest *request)
{
    struct task *task = accounts_measure(core, request->has_uid ? WALK_ONE_USER : WALK_ALL_USERS,
                                         reply_usage, memory_copy(&caller, sizeof caller));
    job_init(&task->job, request->uid, "");
}
