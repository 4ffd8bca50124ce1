#include "daemon/core/worker/local_collective.h"

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/replica/verify.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/checkpoint_access.h"
#include "daemon/core/worker/local_group.h"
#include "daemon/core/worker/session.h"
#include "daemon/core/worker/slots.h"
#include "daemon/model/message.h"
#include "daemon/model/run.h"
#include "proto/protocol.h"

void local_collective_call(struct core *core, struct session *session)
{
    Pb__CollectiveCall call =
        MESSAGE(collective_call, .rank = session->rank, .round = session->group->round);
    if (session_is_serving(session, PB__REQUEST__BODY_RESTORE)) {
        call.what_case = PB__COLLECTIVE_CALL__WHAT_RESTORE;
        call.restore = session->request->restore;
        slots_release_for_restore(core, session, call.restore->given_up_slots);
    } else if (session_is_serving(session, PB__REQUEST__BODY_FINISH)) {
        call.what_case = PB__COLLECTIVE_CALL__WHAT_FINISH;
        call.finish = session->request->finish;
    } else {
        call.what_case = PB__COLLECTIVE_CALL__WHAT_DELETE_BACKUP;
        call.delete_backup = session->request->delete_backup;
    }
    session->in_call = true;
    session->call_attempt = session->group->attempt;
    session->call_round = call.round;
    local_group_send(core, session->group, PEER(CALL, call, &call));
}

static void checked(struct core *core, void *owner, struct lease *lease, const struct error *error)
{
    struct local_group *group = owner;
    /* Otherwise the coordinator has moved on without this answer. */
    if (lease == group->candidate) {
        Pb__RestoreCheckResult checked =
            MESSAGE(restore_check_result, .round = group->round, .serial = group->check_serial,
                    .failure = WIRE_ERROR(error));
        local_group_send(core, group, PEER(RESTORE_CHECK_RESULT, restore_check_result, &checked));
    }
    local_group_unref(core, group);
}

static bool takes_resident(const struct session *session)
{
    return session_is_serving(session, PB__REQUEST__BODY_RESTORE) &&
           session->request->restore->takes_resident;
}

static bool all_take_resident(const struct local_group *group)
{
    list_each (struct session, session, &group->sessions, in_group)
        if (!takes_resident(session))
            return false;
    return true;
}

void local_collective_check(struct core *core, struct local_group *group,
                            const Pb__RestoreCheck *check)
{
    group->round = check->round;
    group->check_serial = check->serial;
    local_group_set_candidate(core, group, lease_new(core, &group->job, check->commit));
    group->candidate->chief_source = check->chief_source;
    group->candidate->is_restore_candidate = true;
    group->candidate->takes_resident = all_take_resident(group);
    /* The coordinator records what is fetched for it. */
    if (!check->commit->pruned)
        lease_cancel_removal(core, group->candidate);
    lease_verify(core, group->candidate, check->parts, check->n_parts, &group->progressed, checked,
                 local_group_ref(group));
}

static void backup_removed(struct core *core, void *session, const struct error *reconcile_error)
{
    (void)reconcile_error;
    session_finish(core, session, NULL);
    session_unref(core, session);
}

/* The worker keeps the same count, for a daemon that has restarted and lost ours. */
static void bring_in_step(struct core *core, struct session *session, const Pb__Outcome *outcome)
{
    Pb__Resume *resume = session->join->resume;
    session->next_save = outcome->next_save;
    resume->next_save = outcome->next_save;
    resume->must_restore = outcome->must_restore;
    const Pb__CommitRecord *restored = outcome->restored ? session->group->candidate->commit : NULL;
    if (restored && commit_is_resumable(restored)) {
        resume->restored_id = restored->checkpoint->id;
        session->backup = checkpoint_ref_of(restored->checkpoint);
    }
    /* It has finished, so a restart is unlikely however it exits. */
    if (!session_is_serving(session, PB__REQUEST__BODY_RESTORE)) {
        session->backup.id = 0;
        slots_forget_contents(session);
    }
    session_send(core, session, REPLY(RESUME, resume, resume));
}

static void end_call(struct core *core, struct session *session, const Pb__Outcome *outcome)
{
    if (outcome->warning)
        session_warn(core, session, outcome->warning);
    if (outcome->notice && session->rank == 0)
        session_warn(core, session, outcome->notice);
    if (outcome->failure) {
        session_finish_with(core, session, outcome->failure);
        return;
    }
    /* It came back after the checks were over. */
    const struct lease *candidate = session->group->candidate;
    if (outcome->restored &&
        (!candidate || (candidate->takes_resident && !takes_resident(session)))) {
        struct error missed;
        error_set(&missed, ERROR_PEER_LOST, "this node was out of reach during the restore");
        session_finish(core, session, &missed);
        return;
    }
    bring_in_step(core, session, outcome);
    if (outcome->deleted) {
        session_leases_release_all(core, session, BACKUP_SERIES);
        session_leases_release_all(core, session, FINAL_SERIES);
        local_job_reconcile(core, &session->job);
        local_job_await(core, &session->job, &session->progressed, backup_removed,
                        session_ref(session));
    } else {
        checkpoint_give(core, session, outcome->restored ? session->group->candidate : NULL,
                        &(Pb__Restored)MESSAGE(
                            restored, .has_final = outcome->has_final, .final = outcome->final,
                            .has_stage = outcome->has_stage, .stage = outcome->stage));
    }
}

void local_collective_outcome(struct core *core, struct local_group *group,
                              const Pb__Outcome *outcome)
{
    group->round = outcome->round + 1;
    list_each (struct session, session, &group->sessions, in_group) {
        if (session->in_call && session->state == SESSION_WORKING)
            end_call(core, session, outcome);
        session->in_call = false;
    }
    local_group_set_candidate(core, group, NULL);
}

void local_collective_reject(struct core *core, struct session *session)
{
    Pb__Rejection rejection = MESSAGE(rejection, .session = session->id, .rank = session->rank,
                                      .reject = session->request->reject);
    local_group_send(core, session->group, PEER(REJECTION, rejection, &rejection));
}

void local_collective_check_fenced(struct core *core, struct session *session)
{
    struct error refusal = session->search.error;
    if (session->group)
        message_to_error(session->group->save_refusals ? session->group->save_refusals->refusal
                                                       : NULL,
                         &refusal);
    session_finish(core, session, refusal.code == ERROR_FENCED ? &refusal : NULL);
}
