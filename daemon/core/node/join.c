#include "daemon/core/node/join.h"

#include <inttypes.h>

#include "daemon/core/ledger.h"
#include "daemon/core/node/sweep.h"
#include "proto/scope.h"

enum {
    /* The same attempt can give another answer later: a silent rank may wake. */
    ASK_AGAIN_MS = 1000
};

static void enlist(struct core *core, struct session *session, uint64_t node, uint64_t attempt)
{
    Pb__Enlist enlist = MESSAGE(enlist, .session = session->id, .join = session->request->join,
                                .pid = session->pid, .node_name = (char *)core->settings.node_name);
    emit_to_peer(core, node, &session->job, attempt, PEER(ENLIST, enlist, &enlist));
}

static void watch_job(struct core *core, struct session *session);

static bool follow_record(struct core *core, struct session *session, const struct query *query,
                          struct error *error)
{
    *error = query->error;
    if (error->code)
        return false;
    session->job_revision = query_found_revision(query);
    if (query->row_count == 0) {
        watch_job(core, session);
        return true;
    }

    /* Checked here too, because a chief that is refused starts no attempt to tell the others. */
    Pb__JobRecord *record = ledger_read_record(&query->rows[0], error);
    bool accepted = record && record_accepts(record, session->request->join, error);
    if (accepted)
        enlist(core, session, record->coordinator, record->attempt);
    message_free(record);
    return accepted;
}

static void job_seen(struct core *core, struct query *query)
{
    struct session *session = query->owner;
    struct error error;
    if (session->state == SESSION_SEEKING && !follow_record(core, session, query, &error))
        session_end(core, session, &error);
    session_unref(core, session);
}

static void watch_job(struct core *core, struct session *session)
{
    struct query *query = ledger_query_record(&session->job, QUERY_WATCH);
    query->revision = session->job_revision;
    query->wait_ms = ASK_AGAIN_MS;
    emit_query(core, query, job_seen, session_ref(session));
}

static void user_admitted(struct core *core, struct task *task)
{
    struct session *session = task->owner;
    if (task->error.code)
        session_end(core, session, &task->error);
    else if (session->state == SESSION_SEEKING && session->rank == 0)
        enlist(core, session, core->settings.node, 0);
    else if (session->state == SESSION_SEEKING)
        watch_job(core, session);
    session_unref(core, session);
}

static bool may_join(struct core *core, const struct session *session, struct error *error)
{
    if (session->uid != core->settings.uid && !core->settings.serves_all_users)
        return fail(error, ERROR_DENIED,
                    "this epochd runs as uid %" PRIu32 " without the capabilities to serve uid "
                    "%" PRIu32 "; start one of your own, or use the system service",
                    core->settings.uid, session->uid);
    return sweep_trusts_catalog(core, &session->job, error);
}

void join_begin(struct core *core, struct session *session)
{
    job_init(&session->job, session->uid, session->request->join->job);
    session->rank = session->request->join->rank;
    session_move(core, session, SESSION_SEEKING);

    struct error error;
    if (may_join(core, session, &error))
        emit_task(core, TASK_ADMIT_USER, &session->job, user_admitted, session_ref(session));
    else
        session_end(core, session, &error);
}

void join_answered(struct core *core, struct session *session, uint64_t coordinator,
                   const Pb__Peer *message)
{
    if (message->answer->failure) {
        struct error error;
        message_to_error(message->answer->failure, &error);
        session_end(core, session, &error);
    } else if (message->answer->later) {
        watch_job(core, session);
    } else {
        session_move(core, session, SESSION_ADMITTED);
        session->presence = PB__PRESENCE__STATE__HEARD;
        session->crew = crew_open(core, &session->job, message->attempt, coordinator);
        list_append(&session->crew->sessions, &session->in_crew);
    }
}

void join_withdraw(struct core *core, uint64_t coordinator, const struct job *job,
                   const Pb__Peer *message)
{
    Pb__Presence presence = MESSAGE(presence, .rank = message->answer->admitted_rank,
                                    .state = PB__PRESENCE__STATE__DIED);
    emit_to_peer(core, coordinator, job, message->attempt, PEER(PRESENCE, presence, &presence));
}

static void start_working(struct core *core, struct session *session, const Pb__Started *started)
{
    if (started->warning && session->rank == 0)
        session_warn(core, session, started->warning);
    scoped_memory char *prefix =
        layout_work_prefix(core->settings.state_dir, session->uid, session->token.text);
    Pb__Joined joined =
        MESSAGE(joined, .attempt = session->crew->attempt, .finished = started->finished,
                .newest = started->newest, .work_prefix = prefix);
    session_move(core, session, SESSION_WORKING);
    session_reply(core, session, REPLY(JOINED, joined, &joined));
}

void join_started(struct core *core, struct crew *crew, const Pb__Started *started)
{
    struct error error;
    message_to_error(started->failure, &error);
    list_each (struct session, session, &crew->sessions, in_crew) {
        if (session->state != SESSION_ADMITTED)
            continue;
        if (error.code)
            session_end(core, session, &error);
        else
            start_working(core, session, started);
    }
    /* Whatever earlier attempts left unfinished can no longer be committed. */
    if (!error.code)
        sweep_job(core, &crew->job, NULL, NULL);
}

bool join_may_go_on(struct core *core, const struct session *session, struct error *error)
{
    const Pb__Join *join = session->request->join;
    if (join->rank == 0 || core->now.steady_ms - session->asked_ms < join->timeout_ms)
        return true;
    return fail(error, ERROR_TIMEOUT,
                "waited %g s for rank 0, the chief, to join; check that it was started, with the "
                "same job name and launch id, and that its own join did not fail",
                (double)join->timeout_ms / 1000);
}
