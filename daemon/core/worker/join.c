/*
 * A join:
 *
 * 1. Make the user's directories, and reconcile the job. That catches a catalog which has forgotten
 *    the job, before it can start it afresh. Only the chief's node reads the ledger for it.
 * 2. The chief asks its own node to start an attempt: see coordinator/takeover.c.
 * 3. Every other rank watches the job's record, and asks the coordinator that is named there. It is
 *    admitted, refused, or told to wait for the next attempt.
 * 4. When all ranks are admitted, coordinator/rendezvous.c says so, and each worker gets its reply.
 *
 * A refusal, an error of the disk, or the end of the worker's timeout ends the join. While the
 * catalog is out of reach or being rebuilt, it starts again from step 1.
 * If a coordinator's node is lost before it answers, step 3 starts again.
 *
 * A worker that has joined, and whose coordinator is lost or whose daemon has restarted, is
 * detached. It goes on training, while these steps run in the background, as often as it takes, to
 * find the attempt that continues its launch.
 */
#include "daemon/core/worker/join.h"

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/cluster/trust.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/lifecycle.h"
#include "daemon/core/worker/local_group.h"
#include "daemon/core/worker/local_save.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"
#include "daemon/model/task.h"

enum {
    /* The same attempt can give another answer later: a silent rank may wake. */
    ASK_AGAIN_MS = 1000,
    /* A rank may see a new attempt in the record just before its coordinator does. */
    ASK_SOON_MS = 100,
};

static bool is_searching(const struct core *core, const struct session *session)
{
    return session->state == SESSION_JOINING ||
           (session->state == SESSION_WORKING && !session->group && !core->stopping);
}

static bool may_pass(const struct core *core, const struct session *session,
                     const struct error *error)
{
    enum trust trust = trust_check(core, &(struct error){0});
    bool is_of_catalog = core->catalog_failed_ms >= session->search.begun_ms ||
                         core->auto_rebuild.is_wanted || core->auto_rebuild.busy ||
                         trust != TRUST_GIVEN;
    return error->code == ERROR_UNAVAILABLE && is_of_catalog && trust != TRUST_REFUSED &&
           core->now.steady_ms - session->asked_ms < session->join->timeout_ms;
}

/* A first search waits only for the catalog. A later one goes on until the launch is superseded. */
static void fail_search(struct core *core, struct session *session, const struct error *error)
{
    if (session->state != SESSION_WORKING && !may_pass(core, session, error)) {
        session_end(core, session, error);
        return;
    }
    if (session->state == SESSION_JOINING)
        session_explain_wait(core, session, error);
    session->search.busy = false;
    session->search.error = *error;
    core->due.request_retry = true;
}

static void join_request(struct core *core, struct session *session, uint64_t node,
                         uint64_t attempt)
{
    Pb__JoinRequest join_request =
        MESSAGE(join_request, .session = session->id, .join = session->join, .pid = session->pid,
                .node_name = (char *)core->settings.node_name);
    session->search.asked = node;
    emit_to_peer(core, node, &session->job, attempt,
                 PEER(JOIN_REQUEST, join_request, &join_request));
}

static void watch_job(struct core *core, struct session *session);

static bool follow_record(struct core *core, struct session *session, const struct query *query,
                          struct error *error)
{
    *error = query->error;
    if (error->code)
        return false;
    session->search.is_record_new = session->search.revision != REVISION_UNSEEN &&
                                    session->search.revision != query_found_revision(query);
    session->search.revision = query_found_revision(query);
    Pb__JobRecord *record = query->row_count ? ledger_read_record(&query->rows[0], error) : NULL;
    /* Checked here too, because a chief that is refused starts no attempt to tell the others. */
    bool accepted = !error->code && record_accepts(record, session->join, error);
    if (accepted && record && record->coordinator)
        join_request(core, session, record->coordinator, record->attempt);
    else if (accepted)
        watch_job(core, session);
    message_free(record);
    return accepted;
}

static void job_seen(struct core *core, struct query *query)
{
    struct session *session = query->owner;
    struct error error;
    if (is_searching(core, session) && !follow_record(core, session, query, &error))
        fail_search(core, session, &error);
    session_unref(core, session);
}

static void watch_job(struct core *core, struct session *session)
{
    if (!is_searching(core, session))
        return;
    struct query *query = ledger_watch_record(core->catalog, &session->job);
    query->revision = session->search.revision;
    query->wait_ms = session->search.is_record_new ? ASK_SOON_MS : ASK_AGAIN_MS;
    emit_query(core, query, job_seen, session_ref(session));
}

static void reconciled(struct core *core, void *owner, const struct error *error)
{
    struct session *session = owner;
    if (is_searching(core, session)) {
        if (!error->code && session->state == SESSION_JOINING && session->rank != 0)
            session->search.error.code = ERROR_NONE;
        if (error->code)
            fail_search(core, session, error);
        else if (session->rank == 0)
            join_request(core, session, core->settings.node, 0);
        else
            watch_job(core, session);
    }
    session_unref(core, session);
}

/* The reconcile catches a catalog that has forgotten this job, before that can start it afresh. */
static void search(struct core *core, struct session *session)
{
    session->search.busy = true;
    session->search.begun_ms = core->now.steady_ms;
    session->search.revision = REVISION_UNSEEN;
    if (session->rank == 0)
        local_job_reconcile(core, &session->job);
    else
        local_job_check(core, &session->job);
    local_job_await(core, &session->job, &session->progressed, reconciled, session_ref(session));
}

static void start_working(struct core *core, struct session *session, Pb__Joined *joined)
{
    scoped_memory char *prefix =
        layout_work_prefix(core->settings.state_dir, session->uid, session->token.text);
    joined->work_prefix = prefix;
    session_move(core, session, SESSION_WORKING);
    session_reply(core, session, REPLY(JOINED, joined, joined));
}

static void resume(struct core *core, struct session *session)
{
    struct error why;
    error_set(&why, ERROR_UNAVAILABLE,
              "epochd on node %s has restarted, and has yet to find the other ranks",
              core->settings.node_name);
    session->next_save = session->join->resume->next_save;
    session->presence = PB__PRESENCE__STATE__ALIVE;
    start_working(core, session, &(Pb__Joined)PB__JOINED__INIT);
    session->search = (struct search){.error = why, .since_ms = core->now.steady_ms};
}

static void user_prepared(struct core *core, struct task *task)
{
    struct session *session = task->owner;
    session->account->is_prepared = !task->error.code;
    if (task->error.code)
        session_end(core, session, &task->error);
    else if (session->state == SESSION_JOINING && session->join->resume)
        resume(core, session);
    else if (session->state == SESSION_JOINING)
        search(core, session);
    session_unref(core, session);
}

void join_begin(struct core *core, struct session *session)
{
    session->join = message_copy(session->request->join);
    job_init(&session->job, session->uid, session->join->job);
    session->rank = session->join->rank;
    session_move(core, session, SESSION_JOINING);
    struct error error;
    if (session_check_is_served(core, session, &error))
        emit_task(core, TASK_PREPARE_USER, &session->job, user_prepared, session_ref(session))
            ->prepare.again = session->account->is_prepared;
    else
        session_end(core, session, &error);
}

/* A call that was under way is made again, unless its round has ended without this rank. */
static void rejoined(struct core *core, struct session *session, const Pb__Answer *answer)
{
    struct local_group *group = session->group;
    /* First, since the coordinator fails the earlier saves that lack this rank. */
    local_saves_offer_again(core, session);
    Pb__Presence presence = session_describe_presence(core, session);
    presence.has_next_save = true;
    presence.next_save = session->next_save;
    local_group_send(core, group, PEER(PRESENCE, presence, &presence));
    group->round = answer->round;
    if (session->in_call && session->call_attempt == group->attempt &&
        session->call_round != group->round)
        session_finish(core, session, &session->search.error);
    session->in_call = false;
    core->due.request_retry = true;
}

static void admitted(struct core *core, struct session *session, uint64_t coordinator,
                     const Pb__Peer *message)
{
    session->group = local_group_open(core, &session->job, message->attempt, coordinator);
    list_append(&session->group->sessions, &session->in_group);
    if (session->state == SESSION_WORKING) {
        rejoined(core, session, message->answer);
    } else {
        session_move(core, session, SESSION_ADMITTED);
        session->presence = PB__PRESENCE__STATE__ALIVE;
    }
}

void join_answered(struct core *core, struct session *session, uint64_t coordinator,
                   const Pb__Peer *message)
{
    struct error error;
    message_to_error(message->answer->failure, &error);
    session->search.asked = 0;
    if (error.code) {
        fail_search(core, session, &error);
    } else if (message->answer->later) {
        error_set(&session->search.error, ERROR_PEER_LOST,
                  "the chief has not come back to node %s; if it has died, launch the job again",
                  peer_name(core, coordinator));
        watch_job(core, session);
    } else if (session->state == SESSION_LEAVING) {
        join_withdraw(core, coordinator, &session->job, message);
    } else {
        admitted(core, session, coordinator, message);
    }
}

void join_lose_node(struct core *core, struct session *session, uint64_t node)
{
    if (session->search.asked != node)
        return;
    session->search.asked = 0;
    local_group_describe_loss(core, node, &session->search.error);
    watch_job(core, session);
}

void join_withdraw(struct core *core, uint64_t coordinator, const struct job *job,
                   const Pb__Peer *message)
{
    Pb__Presence presence = MESSAGE(presence, .rank = message->answer->admitted_rank,
                                    .state = PB__PRESENCE__STATE__DIED);
    emit_to_peer(core, coordinator, job, message->attempt, PEER(PRESENCE, presence, &presence));
}

void join_started(struct core *core, struct local_group *group, const Pb__Started *started)
{
    struct error error;
    message_to_error(started->failure, &error);
    list_each (struct session, session, &group->sessions, in_group) {
        if (session->state != SESSION_ADMITTED)
            continue;
        if (error.code) {
            session_end(core, session, &error);
            continue;
        }
        if (started->warning && session->rank == 0)
            session_warn(core, session, started->warning);
        if (started->notice && session->rank == 0)
            session_warn(core, session, started->notice);
        session->join->resume = message_copy(started->resume);
        start_working(
            core, session,
            &(Pb__Joined)MESSAGE(joined, .attempt = group->attempt, .finished = started->finished,
                                 .n_series = started->n_series, .series = started->series,
                                 .resume = started->resume, .has_stage = started->has_stage,
                                 .stage = started->stage));
    }
}

void join_tick(struct core *core, struct session *session)
{
    if (!is_searching(core, session))
        return;
    if (session->state == SESSION_WORKING) {
        if (!session->search.busy && session->search.error.code != ERROR_FENCED &&
            trust_check(core, &session->search.error) == TRUST_GIVEN)
            search(core, session);
        return;
    }
    int64_t timeout_ms = session->join->timeout_ms;
    if (session->search.error.code == ERROR_UNAVAILABLE) {
        session->progressed = true;
        if (!session->search.busy)
            search(core, session);
        if (core->now.steady_ms - session->asked_ms >= timeout_ms)
            session_end(core, session, &session->search.error);
        return;
    }
    if (session->rank == 0 || core->now.steady_ms - session->asked_ms < timeout_ms)
        return;
    struct error error;
    error_set(&error, ERROR_TIMEOUT,
              "waited %g s for rank 0, the chief, to join; check that it was started, with the "
              "same job name, launch id and catalog, and that its own join did not fail",
              (double)timeout_ms / 1000);
    session_end(core, session, &error);
}
