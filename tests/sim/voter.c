#include "tests/sim/voter.h"

#include "tests/sim/agenda.h"
#include "tests/sim/chance.h"
#include "tests/sim/tally.h"
#include "tests/sim/trace.h"

enum {
    PROPOSAL_AGAIN_MS = 500,
    /* One turn in so many brings a timer or a signal. */
    PROPOSAL_ODDS = 8,
};

static void proposal(struct worker *worker, Pb__Proposal__Kind kind)
{
    struct voter *voter = &worker->voter;
    if (kind <= voter->proposal || voter->stop_turn || !worker->launch->votes)
        return;
    voter->proposal = kind;
    voter->proposed_ms = 0;
    voter->gave_up &= voter->bound_to != 0;
}

void voter_tend(struct worker *worker)
{
    struct voter *voter = &worker->voter;
    if (!(voter->proposal || voter->bound_to) || now_ms() - voter->proposed_ms < PROPOSAL_AGAIN_MS)
        return;
    voter->proposed_ms = now_ms();
    Pb__Proposal proposal = MESSAGE(proposal, .kind = voter->proposal, .series = BACKUP_SERIES,
                                    .seen = voter->last.serial);
    client_tell(&worker->client, REQUEST(PROPOSAL, proposal, &proposal));
}

static void promise(struct worker *worker, const Pb__Poll *poll)
{
    struct voter *voter = &worker->voter;
    if (!voter->bound_to)
        voter->bound_to = poll->poll_id;
    voter->gave_up = false;
    voter->proposed_ms = now_ms();
    Pb__Promise promise = MESSAGE(promise, .poll_id = poll->poll_id, .checks = voter->turns,
                                  .last = voter->last.serial ? &voter->last : NULL);
    client_tell(&worker->client, REQUEST(PROMISE, promise, &promise));
}

static void take_save_point(struct worker *worker, const Pb__SavePoint *save_point)
{
    struct voter *voter = &worker->voter;
    struct launch *launch = worker->launch;
    require(save_point->check > voter->turns || voter->has_broken_promise,
            "one answer: %s is told to save at a turn that it has passed", worker->client.name);
    require(save_point->serial == voter->last.serial + 1, "one answer: %s has missed a save point",
            worker->client.name);
    require(save_point->serial != launch->save_point_serial ||
                save_point->check == launch->save_point_turn,
            "one answer: %s is told to save at another turn than another rank",
            worker->client.name);
    if (save_point->serial > launch->save_point_serial) {
        launch->save_point_serial = save_point->serial;
        launch->save_point_turn = save_point->check;
        tally(SEEN_SAVE_POINT);
    }
    voter->last = *save_point;
    voter->last.series = BACKUP_SERIES;
    voter->cued_turns |=
        UINT64_C(1) << (save_point->check > voter->turns ? save_point->check : voter->turns + 1);
    if (save_point->stop && !voter->stop_turn)
        voter->stop_turn = save_point->check;
    if (save_point->stop || voter->proposal == PB__PROPOSAL__KIND__SAVE)
        voter->proposal = PB__PROPOSAL__KIND__DECISION;
}

static void obey(struct worker *worker, const Pb__Decision *decision)
{
    struct voter *voter = &worker->voter;
    /* It was told to launch again. If it goes on, it may pass a save point that others have. */
    voter->has_broken_promise |= voter->bound_to && decision->releases_all && decision->failure;
    if (decision->releases_all || decision->poll_id == voter->bound_to)
        voter->bound_to = 0;
    if (decision->save_point && decision->save_point->serial > voter->last.serial)
        take_save_point(worker, decision->save_point);
    if (decision->failure)
        voter->gave_up = true;
    else
        voter->proposed_ms = 0;
}

void voter_hear(struct worker *worker, const Pb__Reply *notice)
{
    if (notice->body_case == PB__REPLY__BODY_POLL)
        promise(worker, notice->poll);
    else if (notice->body_case == PB__REPLY__BODY_DECISION)
        obey(worker, notice->decision);
    else if (notice->body_case == PB__REPLY__BODY_PROPOSAL)
        proposal(worker, notice->proposal->kind);
}

bool voter_must_wait(struct worker *worker)
{
    struct voter *voter = &worker->voter;
    if (!voter->asked_ms) {
        voter->asked_ms = now_ms();
        if (chance_one_in(PROPOSAL_ODDS))
            proposal(worker, chance_one_in(PROPOSAL_ODDS) ? PB__PROPOSAL__KIND__STOP
                                                          : PB__PROPOSAL__KIND__SAVE);
    }
    voter_tend(worker);
    voter->gave_up |= now_ms() - voter->asked_ms >= plan.job_timeout_ms;
    return !voter->gave_up && (voter->bound_to || voter->proposal);
}

bool voter_take_turn(struct worker *worker)
{
    struct voter *voter = &worker->voter;
    voter->asked_ms = 0;
    voter->has_broken_promise |= voter->bound_to != 0;
    worker->launch->out_of_step |= voter->has_broken_promise;
    return voter->cued_turns >> ++voter->turns & 1;
}

bool voter_has_stopped(const struct worker *worker)
{
    return worker->voter.stop_turn && worker->voter.turns >= worker->voter.stop_turn;
}
