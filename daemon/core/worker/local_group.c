#include "daemon/core/worker/local_group.h"

#include <stdlib.h>

#include "daemon/base/memory.h"
#include "daemon/core/cluster/membership.h"
#include "daemon/core/worker/admission.h"
#include "daemon/core/worker/local_save.h"
#include "daemon/model/job_table.h"

struct local_group *local_group_open(struct core *core, const struct job *job, uint64_t attempt,
                                     uint64_t coordinator)
{
    const struct list *groups = job_table_find(&core->groups_by_job, job);
    list_each (struct local_group, group, groups, in_job)
        if (!group->lost && group->attempt == attempt && group->coordinator == coordinator)
            return local_group_ref(group);

    struct local_group *group = memory_new(struct local_group);
    group->job = *job;
    group->attempt = attempt;
    group->coordinator = coordinator;
    list_init(&group->sessions);
    list_init(&group->saves);
    list_append(&core->groups, &group->in_core);
    job_table_add(&core->groups_by_job, job, &group->in_job);
    return local_group_ref(group);
}

struct local_group *local_group_ref(struct local_group *group)
{
    group->refs++;
    return group;
}

void local_group_unref(struct core *core, struct local_group *group)
{
    if (--group->refs > 0)
        return;
    local_group_set_candidate(core, group, NULL);
    message_free(group->save_refusals);
    list_remove(&group->in_core);
    job_table_remove(&core->groups_by_job, &group->job, &group->in_job);
    free(group);
}

void local_group_send(struct core *core, struct local_group *group, Pb__Peer *message)
{
    if (!group->lost)
        emit_to_peer(core, group->coordinator, &group->job, group->attempt, message);
}

void local_group_set_candidate(struct core *core, struct local_group *group, struct lease *lease)
{
    if (group->candidate)
        lease_unref(core, group->candidate);
    group->candidate = lease;
}

void local_group_set_save_refusals(struct local_group *group, const Pb__SaveRefusals *save_refusals)
{
    message_free(group->save_refusals);
    group->save_refusals = message_copy(save_refusals);
}

const Pb__Error *local_group_refusal(const struct local_group *group, const Pb__SaveKey *key)
{
    return group->save_refusals ? save_refusal_for(group->save_refusals, key) : NULL;
}

void local_group_describe_loss(const struct core *core, uint64_t coordinator, struct error *error)
{
    error_set(error, ERROR_PEER_LOST, "node %s, where the chief runs, is out of reach",
              membership_name(core, coordinator));
}

static void detach(struct core *core, struct session *session, const struct error *why,
                   int64_t since_ms)
{
    struct local_group *group = session->group;
    list_remove(&session->in_group);
    session->group = NULL;
    local_group_unref(core, group);
    session->search = (struct search){.lapse = *why, .since_ms = since_ms};
    session->waiting |= session->in_call || session_is_serving(session, PB__REQUEST__BODY_REJECT);
    if (session->state == SESSION_ADMITTED)
        session_end(core, session, why);
}

void local_group_lose_coordinator(struct core *core, struct local_group *group, int64_t silent_ms)
{
    struct error why;
    local_group_describe_loss(core, group->coordinator, &why);
    local_group_ref(group)->lost = true;
    local_saves_abandon(core, group, &why);
    list_each (struct session, session, &group->sessions, in_group)
        detach(core, session, &why, core->now.steady_ms - silent_ms);
    local_group_unref(core, group);
}

void local_group_show_progress(struct core *core, struct local_group *group)
{
    list_each (struct session, session, &group->sessions, in_group)
        session_send(core, session, PROGRESS_NOTICE);
}

void local_group_notify(struct core *core, struct local_group *group, const Pb__Reply *notice)
{
    list_each (struct session, session, &group->sessions, in_group)
        if (notice->body_case != PB__REPLY__BODY_PROPOSAL || session->rank == 0)
            session_send(core, session, notice);
}

/* A worker that is adrift repeats its proposal, so nothing has to be kept for later. */
void local_group_pass_on(struct core *core, struct session *session, const Pb__Request *request)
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

void local_group_tick(struct core *core, struct local_group *group)
{
    if (group->progressed)
        local_group_send(core, group, PEER(WORKING, working, EMPTY_MESSAGE));
    group->progressed = false;
}
