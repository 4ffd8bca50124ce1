#include "daemon/core/worker/lifecycle.h"

#include <assert.h>
#include <inttypes.h>

#include "common/error.h"
#include "common/text.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/replica/account.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/local_group.h"
#include "daemon/core/worker/local_save.h"
#include "daemon/core/worker/session.h"
#include "daemon/core/worker/slots.h"
#include "daemon/model/event.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "proto/limits.h"

static bool check_connections(const struct core *core, const struct session *session,
                              struct error *error)
{
    if (session->caller.is_over_rate)
        return fail(error, ERROR_BUSY,
                    "uid %" PRIu32 " is past its limit of %d new connections a second on node %s; "
                    "find the program that keeps connecting",
                    session->uid, LIMIT_CONNECT_RATE, core->settings.node_name);
    uint64_t quota = core->settings.tuning.quota.connections;
    if (quota && session->account->connections > quota && !session_is_administrator(core, session))
        return fail(error, ERROR_BUSY,
                    "uid %" PRIu32 " is at its limit of %" PRIu64
                    " connections on node %s; close some, or ask for a larger user-connections",
                    session->uid, quota, core->settings.node_name);
    return core->connection_count <= core->settings.max_connections ||
           fail(error, ERROR_BUSY, "epochd on node %s is at its limit of %zu connections",
                core->settings.node_name, core->settings.max_connections);
}

void session_open(struct core *core, uint32_t connection, struct caller caller)
{
    while (core->connection_capacity <= connection)
        array_append(core->by_connection, core->connection_capacity, NULL);
    assert(!core->by_connection[connection]);

    struct session *session = memory_new(struct session);
    uint32_t serial = ++core->last_serial;
    session->id = (uint64_t)serial << 32 | connection;
    session->connection = connection;
    session->caller = caller;
    session->uid = caller.uid;
    session->pid = caller.pid;
    session->account = account_open(core, caller.uid);
    session->refs = 1;
    session->heard_ms = core->now.steady_ms;
    /* The start time keeps a worker of an earlier daemon out of a newer one's directories. */
    text_format(session->token.text, sizeof session->token.text, "%" PRIx64 "-%" PRIu32,
                (uint64_t)core->started.unix_ms, serial);
    list_append(&core->sessions, &session->in_core);
    core->by_connection[connection] = session;
    core->connection_count++;
    session->account->connections++;

    struct error error;
    if (!check_connections(core, session, &error)) {
        core->counters.refused_connections++;
        session_end(core, session, &error);
    }
}

Pb__Presence session_describe_presence(const struct core *core, const struct session *session)
{
    bool is_silent = session->presence == PB__PRESENCE__STATE__SILENT;
    return (Pb__Presence)MESSAGE(
        presence, .rank = session->rank, .state = session->presence,
        .has_stalled_ms = session->stalled, .stalled_ms = core->now.steady_ms - session->active_ms,
        .has_silent_ms = is_silent,
        .silent_ms = is_silent ? core->now.steady_ms - session->heard_ms : 0,
        .has_steps = session->steps > 0, .steps = session->steps);
}

static void report_presence(struct core *core, struct session *session, Pb__Presence__State state)
{
    Pb__Presence presence = session_describe_presence(core, session);
    presence.state = state;
    if (session->group)
        local_group_send(core, session->group, PEER(PRESENCE, presence, &presence));
}

static void set_presence(struct core *core, struct session *session, Pb__Presence__State state)
{
    session->presence = state;
    report_presence(core, session, state);
}

static void work_removed(struct core *core, struct task *task)
{
    struct session *session = task->owner;
    task_log_failure(core, task);
    if (session->state == SESSION_LEAVING)
        session_finish(core, session, NULL);
    session_unref(core, session);
}

static void depart(struct core *core, struct session *session)
{
    report_presence(core, session, session->presence);
    session_leases_release_all(core, session, NULL);
    const Pb__SaveRefusals *refusals = session->group ? session->group->save_refusals : NULL;
    bool has_crashed =
        session->presence == PB__PRESENCE__STATE__DIED || (refusals && refusals->has_crashed);
    slots_release_all(core, session, has_crashed);
    struct task *task =
        emit_task(core, TASK_REMOVE_WORK, &session->job, work_removed, session_ref(session));
    task->progressed = &session->progressed;
    text_format(task->prefix.text, sizeof task->prefix.text, "%s.", session->token.text);
}

void session_leave(struct core *core, struct session *session)
{
    session_move(core, session, SESSION_LEAVING);
    session->presence = PB__PRESENCE__STATE__LEFT;
    depart(core, session);
}

void session_handed_over(struct core *core, struct session *session)
{
    session->handing_over = false;
    if (session->state == SESSION_CLOSED)
        depart(core, session);
}

static void close_session(struct core *core, struct session *session)
{
    bool joined = session->state == SESSION_ADMITTED || session->state == SESSION_WORKING;
    session_move(core, session, SESSION_CLOSED);
    core->by_connection[session->connection] = NULL;
    core->connection_count--;

    if (joined) {
        if (session->presence != PB__PRESENCE__STATE__AWAY)
            session->presence = PB__PRESENCE__STATE__DIED;
        /* Its hand-over still counts, and so must reach the coordinator before its death does. */
        if (session->handing_over)
            report_presence(core, session, PB__PRESENCE__STATE__SILENT);
        else
            depart(core, session);
    } else {
        session_leases_release_all(core, session, NULL);
    }
    session_unref(core, session);
}

void session_disconnect(struct core *core, uint32_t connection)
{
    struct session *session = session_at(core, connection);
    if (session)
        close_session(core, session);
}

void session_end(struct core *core, struct session *session, const struct error *error)
{
    if (session->state == SESSION_CLOSED)
        return;
    session_send(core, session, REPLY(FAILURE, failure, WIRE_ERROR(error)));
    emit(core, (struct action){.kind = ACTION_CLOSE, .connection = session->connection});
    close_session(core, session);
}

/* A worker that waits, for the disk or for another rank, is not the one that is stuck. */
static void watch_for_stall(struct core *core, struct session *session)
{
    int64_t limit_ms = core->settings.tuning.stall_after_ms;
    if (session->request || session->saves_in_flight > session->staged_saves)
        session->active_ms = core->now.steady_ms;
    bool stalled = limit_ms && core->now.steady_ms - session->active_ms >= limit_ms;
    if (stalled == session->stalled || session->presence != PB__PRESENCE__STATE__ALIVE)
        return;
    session->stalled = stalled;
    report_presence(core, session, session->presence);
}

void session_report_error(struct core *core, struct session *session, const char *error,
                          int64_t age_ms)
{
    char text[LIMIT_CAUSE_BYTES + 1];
    text_copy(text, sizeof text, error);
    Pb__Presence presence = session_describe_presence(core, session);
    presence.error = text;
    presence.has_silent_ms = true;
    presence.silent_ms = age_ms;
    if (session->group && session->state == SESSION_WORKING)
        local_group_send(core, session->group, PEER(PRESENCE, presence, &presence));
}

void session_note_request(struct core *core, struct session *session, const Pb__Request *request)
{
    session->heard_ms = core->now.steady_ms;
    if (request->body_case == PB__REQUEST__BODY_HEARTBEAT) {
        if (request->heartbeat->calls != session->calls)
            session->active_ms = core->now.steady_ms;
        session->calls = request->heartbeat->calls;
        session->steps = request->heartbeat->steps;
        if (request->heartbeat->error)
            session_report_error(core, session, request->heartbeat->error, 0);
        session->is_ready_for_stop |= request->heartbeat->is_ready_for_stop;
        slots_release_unmapped(core, session, request->heartbeat->unmapped_slots);
        local_saves_flush(core, session, request->heartbeat->awaited_ticket);
    }
    if (session->presence == PB__PRESENCE__STATE__SILENT)
        set_presence(core, session, PB__PRESENCE__STATE__ALIVE);
}

void session_tick(struct core *core, struct session *session)
{
    if (session->state == SESSION_CLOSED)
        return;
    if (session->progressed || session->waiting)
        session_send(core, session, PROGRESS_NOTICE);
    session->progressed = false;

    if (session->presence == PB__PRESENCE__STATE__ALIVE &&
        core->now.steady_ms - session->heard_ms >= core->settings.failure_timeout_ms)
        set_presence(core, session, PB__PRESENCE__STATE__SILENT);
    watch_for_stall(core, session);

    if (session->state == SESSION_GREETING &&
        core->now.steady_ms - session->heard_ms >= LIMIT_HANDSHAKE_MS) {
        struct error error;
        error_set(&error, ERROR_TIMEOUT, "no hello came within %d ms", LIMIT_HANDSHAKE_MS);
        session_end(core, session, &error);
    }
}
