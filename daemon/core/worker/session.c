#include "daemon/core/worker/session.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/replica/account.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/replica/preload.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/local_group.h"
#include "daemon/model/event.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "proto/limits.h"

/*
 * GREETING -> UNJOINED -> JOINING -> ADMITTED -> WORKING -> LEAVING, and from each to CLOSED.
 * A worker that resumes after a restart of its daemon skips ADMITTED.
 */
static const struct state_rule rules[] = {
    [SESSION_GREETING] = {"client greeting", STATE(SESSION_UNJOINED) | STATE(SESSION_CLOSED)},
    [SESSION_UNJOINED] = {"client unjoined", STATE(SESSION_JOINING) | STATE(SESSION_CLOSED)},
    [SESSION_JOINING] = {"worker joining",
                         STATE(SESSION_ADMITTED) | STATE(SESSION_WORKING) | STATE(SESSION_CLOSED)},
    [SESSION_ADMITTED] = {"worker admitted", STATE(SESSION_WORKING) | STATE(SESSION_CLOSED)},
    [SESSION_WORKING] = {"worker working", STATE(SESSION_LEAVING) | STATE(SESSION_CLOSED)},
    [SESSION_LEAVING] = {"worker leaving", STATE(SESSION_CLOSED)},
    [SESSION_CLOSED] = {"closed", 0},
};

void session_move(struct core *core, struct session *session, enum session_state state)
{
    const struct job *job = session->job.name[0] ? &session->job : NULL;
    session->state = state_move(core, job, rules, session->state, state);
}

struct session *session_at(struct core *core, uint32_t connection)
{
    return connection < core->connection_capacity ? core->by_connection[connection] : NULL;
}

struct session *session_find(struct core *core, uint64_t id)
{
    struct session *session = session_at(core, (uint32_t)id);
    return session && session->id == id ? session : NULL;
}

struct session *session_ref(struct session *session)
{
    session->refs++;
    return session;
}

/* What a restart will ask this node for. The last of the job's workers sees to the chief's part. */
static void preload_backup(struct core *core, const struct session *session)
{
    preload_part(core, &session->job, session->backup, part_of_shard(session->rank));
    if (!session->group || list_is_empty(&session->group->sessions))
        preload_part(core, &session->job, session->backup, CHIEF_PART);
}

void session_unref(struct core *core, struct session *session)
{
    if (--session->refs > 0)
        return;
    if (session->group)
        list_remove(&session->in_group);
    if (session->backup.id)
        preload_backup(core, session);
    if (session->group)
        local_group_unref(core, session->group);
    list_remove(&session->in_core);
    /* Only now, so that hanging up is no way to have more requests under way than the quota. */
    session->account->connections--;
    account_unref(session->account);
    message_free(session->join);
    message_free(session->request);
    free(session);
}

bool session_is_serving(const struct session *session, Pb__Request__BodyCase kind)
{
    return session->request && session->request->body_case == kind;
}

bool uid_is_administrator(const struct core *core, uint32_t uid)
{
    return uid == 0 || uid == core->settings.uid;
}

bool session_is_administrator(const struct core *core, const struct session *session)
{
    return session->caller.kind == CALLER_CLUSTER_KEY || uid_is_administrator(core, session->uid);
}

void session_act_as(struct core *core, struct session *session, uint32_t uid)
{
    session->account->connections--;
    account_unref(session->account);
    session->uid = uid;
    session->account = account_open(core, uid);
    session->account->connections++;
}

bool session_check_is_served(const struct core *core, const struct session *session,
                             struct error *error)
{
    return session->job.uid == core->settings.uid || core->settings.serves_all_users ||
           fail(error, ERROR_DENIED,
                "this epochd runs as uid %" PRIu32 " without the capabilities to serve uid "
                "%" PRIu32 "; start one of your own, or use the system service",
                core->settings.uid, session->job.uid);
}

static void send_with_fd(struct core *core, struct session *session, const Pb__Reply *message,
                         int fd, bool lends_fd)
{
    emit(core, (struct action){.kind = ACTION_SEND,
                               .connection = session->connection,
                               .message = message_pack(message),
                               .fd = fd,
                               .lends_fd = lends_fd});
}

void session_send(struct core *core, struct session *session, const Pb__Reply *message)
{
    if (session->state != SESSION_CLOSED)
        send_with_fd(core, session, message, -1, false);
}

void session_warn(struct core *core, struct session *session, const char *text)
{
    Pb__Warning warning = MESSAGE(warning, .text = (char *)text);
    session_send(core, session, REPLY(WARNING, warning, &warning));
}

void session_show_progress(struct core *core, struct session *session, uint64_t done,
                           uint64_t total)
{
    Pb__Progress progress =
        MESSAGE(progress, .has_done = true, .done = done, .has_total = true, .total = total);
    session_send(core, session, REPLY(PROGRESS, progress, &progress));
}

static void forget_request(struct session *session)
{
    message_free(session->request);
    session->request = NULL;
    session->waiting = false;
}

void session_reply(struct core *core, struct session *session, const Pb__Reply *reply)
{
    session_send(core, session, reply);
    forget_request(session);
}

void session_reply_with_fd(struct core *core, struct session *session, const Pb__Reply *reply,
                           int fd, bool lends_fd)
{
    assert(session->state != SESSION_CLOSED);
    send_with_fd(core, session, reply, fd, lends_fd);
    forget_request(session);
}

void session_finish_with(struct core *core, struct session *session, Pb__Error *failure)
{
    session_reply(core, session,
                  failure ? REPLY(FAILURE, failure, failure) : REPLY(DONE, done, EMPTY_MESSAGE));
}

void session_finish(struct core *core, struct session *session, const struct error *error)
{
    session_finish_with(core, session, WIRE_ERROR(error));
}

static void release_at(struct core *core, struct session *session, size_t place)
{
    lease_unref(core, session->leases[place]);
    session->lease_count--;
    memmove(&session->leases[place], &session->leases[place + 1],
            (session->lease_count - place) * sizeof(struct lease *));
}

void session_leases_add(struct core *core, struct session *session, struct lease *lease)
{
    if (session->lease_count == LIMIT_HOLDS_PER_WORKER)
        release_at(core, session, 0);
    session->leases[session->lease_count++] = lease_ref(lease);
}

static size_t find_index(const struct session *session, uint64_t id)
{
    size_t place = 0;
    while (place < session->lease_count && session->leases[place]->commit->checkpoint->id != id)
        place++;
    return place;
}

struct lease *session_leases_find(const struct session *session, uint64_t id)
{
    size_t place = find_index(session, id);
    return place < session->lease_count ? session->leases[place] : NULL;
}

void session_leases_release(struct core *core, struct session *session, uint64_t id)
{
    size_t place = find_index(session, id);
    if (place < session->lease_count)
        release_at(core, session, place);
}

void session_leases_release_all(struct core *core, struct session *session, const char *series)
{
    for (size_t i = session->lease_count; i-- > 0;)
        if (commit_is_in(session->leases[i]->commit, series))
            release_at(core, session, i);
}

void session_explain_wait(struct core *core, struct session *session, const struct error *why)
{
    if (session->warned_of_wait || core->now.steady_ms - session->asked_ms <
                                       core->settings.failure_timeout_ms + 2 * IDLE_TICK_MS)
        return;
    scoped_memory char *text = memory_format("the join is waiting: %s", why->text);
    session_warn(core, session, text);
    session->warned_of_wait = true;
}
