#include "daemon/core/node/collective.h"

#include "daemon/core/ledger.h"
#include "daemon/core/node/held.h"
#include "daemon/core/node/shelf.h"
#include "daemon/core/run.h"
#include "proto/protocol.h"

void collective_call(struct core *core, struct session *session)
{
    Pb__Call call = MESSAGE(call, .rank = session->rank, .round = session->crew->round);
    if (session_is_serving(session, PB__REQUEST__BODY_RESTORE)) {
        call.what_case = PB__CALL__WHAT_RESTORE;
        call.restore = session->request->restore;
    } else if (session_is_serving(session, PB__REQUEST__BODY_FINISH)) {
        call.what_case = PB__CALL__WHAT_FINISH;
        call.finish = session->request->finish;
    } else {
        call.what_case = PB__CALL__WHAT_DELETE_BACKUP;
        call.delete_backup = session->request->delete_backup;
    }
    session->in_call = true;
    session->call_attempt = session->crew->attempt;
    session->call_round = call.round;
    crew_send(core, session->crew, PEER(CALL, call, &call));
}

static void checked(struct core *core, void *owner, struct hold *hold, const struct error *error)
{
    struct crew *crew = owner;
    /* Otherwise the coordinator has moved on without this answer. */
    if (hold == crew->candidate) {
        Pb__Checked checked = MESSAGE(checked, .round = crew->round, .serial = crew->check_serial,
                                      .failure = WIRE_ERROR(error));
        crew_send(core, crew, PEER(CHECKED, checked, &checked));
    }
    crew_unref(core, crew);
}

void collective_check(struct core *core, struct crew *crew, const Pb__Check *check)
{
    crew->round = check->round;
    crew->check_serial = check->serial;
    crew_set_candidate(core, crew, hold_new(core, &crew->job, check->commit));
    crew->candidate->chief_source = check->chief_source;
    crew->candidate->is_on_trial = true;
    hold_verify(core, crew->candidate, check->parts, check->n_parts, &crew->moved, checked,
                crew_ref(crew));
}

static void backup_removed(struct core *core, void *session, const struct error *patrol_error)
{
    (void)patrol_error;
    session_finish(core, session, NULL);
    session_unref(core, session);
}

/* The worker keeps the same count, for a daemon that has restarted and lost ours. */
static void bring_in_step(struct core *core, struct session *session, const Pb__Outcome *outcome)
{
    Pb__Resume *resume = session->terms->resume;
    session->next_save = outcome->next_save;
    resume->next_save = outcome->next_save;
    resume->must_restore = outcome->must_restore;
    const Pb__CommitRecord *restored = outcome->restored ? session->crew->candidate->commit : NULL;
    if (restored && commit_is_resumable(restored))
        resume->restored_id = restored->checkpoint->id;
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
    if (outcome->restored && !session->crew->candidate) {
        struct error missed;
        error_set(&missed, ERROR_PEER_LOST, "this node was out of reach during the restore");
        session_finish(core, session, &missed);
        return;
    }
    bring_in_step(core, session, outcome);
    if (outcome->deleted) {
        holds_release_all(core, session, BACKUP_SERIES);
        holds_release_all(core, session, FINAL_SERIES);
        shelf_patrol(core, &session->job);
        shelf_await(core, &session->job, &session->moved, backup_removed, session_ref(session));
    } else {
        held_give(core, session, outcome->restored ? session->crew->candidate : NULL,
                  &(Pb__Restored)MESSAGE(restored, .has_final = outcome->has_final,
                                         .final = outcome->final, .has_stage = outcome->has_stage,
                                         .stage = outcome->stage));
    }
}

void collective_outcome(struct core *core, struct crew *crew, const Pb__Outcome *outcome)
{
    crew->round = outcome->round + 1;
    list_each (struct session, session, &crew->sessions, in_crew) {
        if (session->in_call && session->state == SESSION_WORKING)
            end_call(core, session, outcome);
        session->in_call = false;
    }
    crew_set_candidate(core, crew, NULL);
}

void collective_reject(struct core *core, struct session *session)
{
    Pb__Rejection rejection = MESSAGE(rejection, .session = session->id, .rank = session->rank,
                                      .reject = session->request->reject);
    crew_send(core, session->crew, PEER(REJECTION, rejection, &rejection));
}

void collective_check_fenced(struct core *core, struct session *session)
{
    struct error refusal = session->search.lapse;
    if (session->crew)
        message_to_error(session->crew->standing ? session->crew->standing->refusal : NULL,
                         &refusal);
    session_finish(core, session, refusal.code == ERROR_FENCED ? &refusal : NULL);
}
