#include "daemon/core/node/inspect.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/core/coordinator/coordinator.h"
#include "daemon/core/ledger.h"
#include "daemon/core/node/crew.h"
#include "daemon/core/node/hold.h"
#include "daemon/core/node/sweep.h"
#include "proto/scope.h"

const Pb__Selection *inspect_selection(const Pb__Request *request)
{
    /* The members of a oneof share their storage. */
    return request->list_jobs;
}

static bool is_administrator(const struct core *core, const struct session *session)
{
    return session->uid == 0 || session->uid == core->settings.uid;
}

/* Sets session->job, or replies with the refusal and returns false. */
static bool select_job(struct core *core, struct session *session)
{
    const Pb__Selection *selection = inspect_selection(session->request);
    uint32_t uid = selection->has_uid ? selection->uid : session->uid;
    job_init(&session->job, uid, selection->job ? selection->job : "");

    struct error error = {0};
    if (uid != session->uid && !is_administrator(core, session))
        error_set(&error, ERROR_DENIED, "only root may see the jobs of uid %" PRIu32, uid);
    if (!error.code && sweep_trusts_catalog(core, &session->job, &error))
        return true;
    session_finish(core, session, &error);
    return false;
}

static void disk_measured(struct core *core, struct task *task)
{
    struct session *session = task->owner;
    const struct core_settings *settings = &core->settings;
    Pb__Status status = MESSAGE(
        status, .pid = settings->pid, .uptime_ms = core->now.steady_ms - core->started.steady_ms,
        .catalog = (char *)settings->catalog,
        .blocked_jobs = (uint32_t)list_length(&core->blocked_jobs),
        .snapshot_bytes = core->snapshot_bytes,
        .snapshot_budget_bytes = settings->snapshot_budget_bytes,
        .disk_free_bytes = task->disk.free_bytes, .disk_total_bytes = task->disk.total_bytes);
    list_each (struct crew, crew, &core->crews, in_core) {
        uint32_t workers = 0;
        list_each (struct session, worker, &crew->sessions, in_crew)
            workers += worker->state == SESSION_ADMITTED || worker->state == SESSION_WORKING;
        status.workers += workers;
        status.running_jobs += workers > 0;
        status.saves_in_flight += (uint32_t)list_length(&crew->batches);
    }
    if (task->error.code)
        session_finish(core, session, &task->error);
    else
        session_reply(core, session, REPLY(STATUS, status, &status));
    session_unref(core, session);
}

void inspect_status(struct core *core, struct session *session)
{
    emit_task(core, TASK_MEASURE_DISK, NULL, disk_measured, session_ref(session));
}

static void send_job(struct core *core, struct session *session, const struct ledger *ledger)
{
    const Pb__JobRecord *record = ledger->record;
    struct job job;
    job_init(&job, record->uid, record->name);
    uint32_t workers = coordinator_count_workers(core, &job, record->attempt);
    bool starting = coordinator_is_forming(core, &job, record->attempt);
    char *idle_state = record->finished ? "finished" : "stopped";

    Pb__JobRow row =
        MESSAGE(job_row, .uid = record->uid, .name = record->name, .attempt = record->attempt,
                .state = starting ? "starting" : (workers ? "running" : idle_state),
                .world_size = record->world_size, .workers = workers,
                .coordinator = record->coordinator_name, .started_ms = record->started_ms);
    for (size_t i = 0; i < ledger->count; i++) {
        row.checkpoints += ledger->commits[i]->condition == PB__CONDITION__GOOD;
        row.bytes += ledger->commits[i]->bytes;
    }
    const Pb__CommitRecord *newest = ledger_newest_good(ledger);
    if (newest) {
        row.newest = newest->checkpoint->position;
        row.has_newest_ms = true;
        row.newest_ms = newest->checkpoint->created_ms;
    }
    session_send(core, session, REPLY(JOB_ROW, job_row, &row));
}

static void jobs_listed(struct core *core, struct query *query)
{
    struct session *session = query->owner;
    struct ledger ledger = {0};
    for (size_t next = 0; next < query->row_count;) {
        struct error error;
        if (ledger_load_next(&ledger, query, &next, &error))
            send_job(core, session, &ledger);
        else
            session_warn(core, session, error.text);
    }
    ledger_clear(&ledger);
    session_finish(core, session, &query->error);
    session_unref(core, session);
}

void inspect_jobs(struct core *core, struct session *session)
{
    if (!select_job(core, session))
        return;
    const Pb__Selection *selection = inspect_selection(session->request);
    bool everyone = !selection->has_uid && is_administrator(core, session);
    struct query *query = selection->job ? ledger_query(&session->job)
                                         : ledger_query_all(everyone ? NULL : &session->job.uid);
    emit_query(core, query, jobs_listed, session_ref(session));
}

static void send_checkpoint(struct core *core, struct session *session,
                            const Pb__CommitRecord *commit, const struct error *problem)
{
    const struct core_settings *settings = &core->settings;
    scoped_memory char *path = NULL;
    if (commit_holding(commit, settings->node))
        path = layout_checkpoint_path(settings->state_dir, &session->job,
                                      checkpoint_ref_of(commit->checkpoint));
    char *nodes[LIMIT_NODES_PER_ROW];
    Pb__CheckpointRow row =
        MESSAGE(checkpoint_row, .checkpoint = commit->checkpoint, .bytes = commit->bytes,
                .condition = commit->condition, .reason = commit->reason, .nodes = nodes,
                .path = path, .problem = WIRE_ERROR(problem));

    for (size_t i = 0; i < commit->n_holdings; i++) {
        /* A store that was moved has a new name. */
        bool here = commit->holdings[i]->node == settings->node;
        nodes[row.n_nodes++] = here ? (char *)settings->node_name : commit->holdings[i]->node_name;
        if (row.n_nodes == LIMIT_NODES_PER_ROW || i + 1 == commit->n_holdings) {
            session_send(core, session, REPLY(CHECKPOINT_ROW, checkpoint_row, &row));
            row.n_nodes = 0;
        }
    }
}

/* Checkpoints being verified, one at a time. All are held from the start. */
struct audit {
    struct session *session;
    struct hold **holds;
    size_t count, next;
};

static void audit_next(struct core *core, struct audit *audit);

static void audited(struct core *core, void *owner, struct hold *hold, const struct error *error)
{
    struct audit *audit = owner;
    if (error->code)
        emit_log(core, LOG_ERR, &hold->job, "checkpoint %" PRIu64 " fails verification: %s",
                 hold->commit->checkpoint->id, error->text);
    send_checkpoint(core, audit->session, hold->commit, error);
    hold_unref(core, audit->holds[audit->next++]);
    audit_next(core, audit);
}

static void audit_next(struct core *core, struct audit *audit)
{
    struct session *session = audit->session;
    for (; audit->next < audit->count; audit->next++) {
        struct hold *hold = audit->holds[audit->next];
        const Pb__Holding *here = commit_holding(hold->commit, core->settings.node);
        if (here && session->state != SESSION_CLOSED) {
            hold_verify(core, hold, here->parts, here->n_parts, &session->moved, audited, audit);
            return;
        }
        struct error elsewhere;
        error_set(&elsewhere, ERROR_UNAVAILABLE, "none of it is on this node");
        send_checkpoint(core, session, hold->commit, &elsewhere);
        hold_unref(core, hold);
    }
    session_finish(core, session, NULL);
    session_unref(core, session);
    free(audit->holds);
    free(audit);
}

static bool is_selected(const Pb__Selection *selection, const Pb__CommitRecord *commit)
{
    if (selection->has_id)
        return commit->checkpoint->id == selection->id;
    return (selection->set_aside || commit->condition == PB__CONDITION__GOOD) &&
           (!selection->series || strcmp(selection->series, commit->checkpoint->series) == 0);
}

static void report_checkpoints(struct core *core, struct session *session,
                               const struct ledger *ledger)
{
    struct audit *audit = memory_new(struct audit);
    audit->session = session_ref(session);
    for (size_t i = 0; i < ledger->count; i++) {
        const Pb__CommitRecord *commit = ledger->commits[i];
        if (!is_selected(inspect_selection(session->request), commit))
            continue;
        if (session_is_serving(session, PB__REQUEST__BODY_VERIFY))
            array_append(audit->holds, audit->count, hold_new(core, &session->job, commit));
        else
            send_checkpoint(core, session, commit, NULL);
    }
    audit_next(core, audit);
}

static bool check_found(const struct session *session, const struct ledger *ledger,
                        struct error *error)
{
    const Pb__Selection *selection = inspect_selection(session->request);
    if (!ledger_exists(ledger, &session->job, error))
        return false;
    if (selection->has_id && !ledger_find(ledger, selection->id))
        return fail(error, ERROR_INVALID,
                    "this job has no checkpoint %" PRIu64 "; `epochctl ls` shows those it has",
                    selection->id);
    return true;
}

static void checkpoints_listed(struct core *core, struct query *query)
{
    struct session *session = query->owner;
    struct ledger ledger = {0};
    struct error error;
    if (ledger_load(&ledger, query, &error) && check_found(session, &ledger, &error))
        report_checkpoints(core, session, &ledger);
    else
        session_finish(core, session, &error);
    ledger_clear(&ledger);
    session_unref(core, session);
}

void inspect_checkpoints(struct core *core, struct session *session)
{
    if (select_job(core, session))
        emit_query(core, ledger_query(&session->job), checkpoints_listed, session_ref(session));
}

void inspect_purge(struct core *core, struct session *session)
{
    if (!select_job(core, session))
        return;
    Pb__Purge purge = MESSAGE(purge, .session = session->id);
    emit_to_peer(core, core->settings.node, &session->job, 0, PEER(PURGE, purge, &purge));
}

static void purge_swept(struct core *core, void *owner)
{
    session_finish(core, owner, NULL);
    session_unref(core, owner);
}

void inspect_purged(struct core *core, struct session *session, const Pb__Answer *answer)
{
    if (answer->failure)
        session_finish_with(core, session, answer->failure);
    else
        sweep_job(core, &session->job, purge_swept, session_ref(session));
}
