/*
 * The next daemon cannot take up a save that this one has a part of. So the ranks of a job go
 * together, once none has a save open or in flight, and all have made the same saves and calls.
 * Until then, each is told whether the others await it; one that is not waits for the next daemon.
 */
#include "daemon/core/worker/dismissal.h"

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/lifecycle.h"
#include "daemon/core/worker/local_group.h"
#include "daemon/core/worker/local_save.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/message.h"

static bool is_working(const struct session *session)
{
    return session->state == SESSION_WORKING;
}

static bool has_save_in_flight(const struct session *session)
{
    return session->saves_in_flight || session->handing_over;
}

static bool can_answer(const struct session *session)
{
    return is_working(session) && session->join->answers_stopping &&
           session->presence == PB__PRESENCE__STATE__ALIVE;
}

/* How far the foremost of a group's ranks has got. */
struct front {
    uint64_t next_save;
    bool is_in_call;
};

static struct front find_front(const struct local_group *group)
{
    struct front front = {0};
    list_each (struct session, session, &group->sessions, in_group) {
        if (has_save_in_flight(session) && session->next_save > front.next_save)
            front.next_save = session->next_save;
        front.is_in_call |= is_working(session) && session->in_call;
    }
    return front;
}

static bool is_awaited(const struct session *session, struct front front)
{
    return session->next_save < front.next_save || (front.is_in_call && !session->in_call);
}

static bool is_busy(const struct session *session, struct front front)
{
    return has_save_in_flight(session) || session->request || !session->is_ready_for_stop ||
           is_awaited(session, front);
}

static void send_away(struct core *core, struct session *session)
{
    struct error error;
    error_set(&error, ERROR_UNAVAILABLE, "epochd on node %s is stopping; start it again",
              core->settings.node_name);
    if (is_working(session) || session->state == SESSION_ADMITTED) {
        session->presence = PB__PRESENCE__STATE__AWAY;
        core->has_sent_away = true;
    }
    session_end(core, session, &error);
}

static void dismiss(struct core *core, struct session *session, struct front front, bool may_stay)
{
    local_saves_flush(core, session, UINT64_MAX);
    Pb__Stopping stopping =
        MESSAGE(stopping, .has_is_awaited = true, .is_awaited = is_awaited(session, front));
    if (has_save_in_flight(session) || (may_stay && can_answer(session)))
        session_send(core, session, REPLY(STOPPING, stopping, &stopping));
    else
        send_away(core, session);
}

/* What is left of the time-out is for the last commit and the archive. */
static bool has_time(const struct core *core)
{
    return core->now.steady_ms - core->stop_asked_ms <
           core->settings.tuning.stop_timeout_ms * 8 / 10;
}

static void dismiss_group(struct core *core, struct local_group *group)
{
    struct front front = find_front(group);
    bool has_busy_rank = false;
    list_each (struct session, session, &group->sessions, in_group)
        has_busy_rank |= can_answer(session) && is_busy(session, front);
    local_group_ref(group);
    list_each (struct session, session, &group->sessions, in_group)
        if (session->state != SESSION_CLOSED)
            dismiss(core, session, front, has_busy_rank && has_time(core));
    local_group_unref(core, group);
}

bool dismissal_must_wait(const struct core *core)
{
    list_each (struct session, session, &core->sessions, in_core)
        if (is_working(session) && !session->group && session->search.error.code != ERROR_FENCED &&
            core->now.steady_ms - session->search.since_ms < core->settings.failure_timeout_ms)
            return has_time(core);
    return false;
}

void dismissal_tick(struct core *core)
{
    if (!core->stopping)
        return;
    list_each (struct local_group, group, &core->groups, in_core)
        dismiss_group(core, group);
    list_each (struct session, session, &core->sessions, in_core)
        if (!session->group && session->state != SESSION_CLOSED)
            dismiss(core, session, (struct front){0}, false);
}
