#include "daemon/core/worker/coordinator_link.h"

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/admission.h"
#include "daemon/core/worker/join.h"
#include "daemon/core/worker/lifecycle.h"
#include "daemon/core/worker/local_collective.h"
#include "daemon/core/worker/local_group.h"
#include "daemon/core/worker/local_save.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

static void show_progress(struct core *core, struct local_group *group)
{
    list_each (struct session, session, &group->sessions, in_group)
        session_send(core, session, PROGRESS_NOTICE);
}

static void notify(struct core *core, struct local_group *group, const Pb__Reply *notice)
{
    list_each (struct session, session, &group->sessions, in_group)
        if (notice->body_case != PB__REPLY__BODY_PROPOSAL || session->rank == 0)
            session_send(core, session, notice);
}

static void detach(struct core *core, struct session *session, const struct error *why,
                   int64_t since_ms)
{
    struct local_group *group = session->group;
    list_remove(&session->in_group);
    session->group = NULL;
    local_group_unref(core, group);
    session->search = (struct search){.error = *why, .since_ms = since_ms};
    session->waiting |= session->in_call || session_is_serving(session, PB__REQUEST__BODY_REJECT);
    if (session->state == SESSION_ADMITTED)
        session_end(core, session, why);
}

static void lose_coordinator(struct core *core, struct local_group *group, int64_t silent_ms)
{
    struct error why;
    local_group_describe_loss(core, group->coordinator, &why);
    local_group_ref(group)->lost = true;
    group->lost_ms = core->now.steady_ms;
    local_saves_abandon(core, group, &why, false);
    list_each (struct session, session, &group->sessions, in_group)
        detach(core, session, &why, core->now.steady_ms - silent_ms);
    local_group_unref(core, group);
}

static void deliver_to_group(struct core *core, struct local_group *group, const Pb__Peer *message)
{
    switch (message->body_case) {
    case PB__PEER__BODY_STARTED:
        join_started(core, group, message->started);
        break;
    case PB__PEER__BODY_SAVE_REFUSALS:
        local_group_set_save_refusals(group, message->save_refusals);
        break;
    case PB__PEER__BODY_WRITE:
        local_save_write(core, group, message->write);
        break;
    case PB__PEER__BODY_SAVE_END:
        local_save_end(core, group, message->save_end);
        break;
    case PB__PEER__BODY_RESTORE_CHECK:
        local_collective_check(core, group, message->restore_check);
        break;
    case PB__PEER__BODY_OUTCOME:
        local_collective_outcome(core, group, message->outcome);
        break;
    case PB__PEER__BODY_PROGRESS:
        show_progress(core, group);
        break;
    case PB__PEER__BODY_RESIGNATION:
        lose_coordinator(core, group, 0);
        break;
    case PB__PEER__BODY_NOTICE:
        notify(core, group, message->notice);
        break;
    default:
        break;
    }
}

void coordinator_link_receive(struct core *core, uint64_t sender, const struct job *job,
                              const Pb__Peer *message)
{
    /* Even with all its workers gone, a node has files to remove and votes to refuse. */
    struct local_group *group = local_group_open(core, job, message->attempt, sender);
    deliver_to_group(core, group, message);
    local_group_unref(core, group);
}

/* A worker that is detached repeats its proposal, so nothing has to be kept for later. */
void coordinator_link_forward(struct core *core, struct session *session,
                              const Pb__Request *request)
{
    struct error error;
    enum admission admission = admission_check(core, session, REQUIRES_GROUP, &error);
    if (admission == ADMISSION_REFUSED) {
        Pb__Decision decision = MESSAGE(decision, .releases_all = error.code == ERROR_FENCED,
                                        .failure = WIRE_ERROR(&error));
        session_send(core, session, REPLY(DECISION, decision, &decision));
    } else if (session->group && request->body_case == PB__REQUEST__BODY_PROPOSAL) {
        local_group_send(core, session->group, PEER(PROPOSAL, proposal, request->proposal));
    } else if (session->group) {
        Pb__RankPromise promise =
            MESSAGE(rank_promise, .rank = session->rank, .promise = request->promise);
        local_group_send(core, session->group, PEER(PROMISE, promise, &promise));
    }
}

void coordinator_link_lose(struct core *core, uint64_t node, int64_t silent_ms)
{
    list_each (struct local_group, group, &core->groups, in_core)
        if (group->coordinator == node && !group->lost)
            lose_coordinator(core, group, silent_ms);
}

void coordinator_link_tick(struct core *core, struct local_group *group)
{
    if (!group->lost || (!core->stopping &&
                         core->now.steady_ms - group->lost_ms < core->settings.failure_timeout_ms))
        return;
    struct error why;
    local_group_describe_loss(core, group->coordinator, &why);
    local_saves_abandon(core, local_group_ref(group), &why, true);
    local_group_unref(core, group);
}
