#include "tests/sim/voter.h"

#include "tests/sim/agenda.h"
#include "tests/sim/chance.h"
#include "tests/sim/tally.h"
#include "tests/sim/trace.h"

enum {
    WISH_AGAIN_MS = 500,
    /* One turn in so many brings a timer or a signal. */
    WISH_ODDS = 8,
};

static void wish(struct worker *worker, Pb__Wish__Kind kind)
{
    struct voter *voter = &worker->voter;
    if (kind <= voter->wish || voter->stop_turn || !worker->launch->votes)
        return;
    voter->wish = kind;
    voter->wished_ms = 0;
    voter->gave_up &= voter->bound_to != 0;
}

void voter_tend(struct worker *worker)
{
    struct voter *voter = &worker->voter;
    if (!(voter->wish || voter->bound_to) || now_ms() - voter->wished_ms < WISH_AGAIN_MS)
        return;
    voter->wished_ms = now_ms();
    Pb__Wish wish =
        MESSAGE(wish, .kind = voter->wish, .series = BACKUP_SERIES, .seen = voter->last.serial);
    client_tell(&worker->client, REQUEST(WISH, wish, &wish));
}

static void promise(struct worker *worker, const Pb__Poll *poll)
{
    struct voter *voter = &worker->voter;
    if (!voter->bound_to)
        voter->bound_to = poll->ballot;
    voter->gave_up = false;
    voter->wished_ms = now_ms();
    Pb__Promise promise = MESSAGE(promise, .ballot = poll->ballot, .turns = voter->turns,
                                  .last = voter->last.serial ? &voter->last : NULL);
    client_tell(&worker->client, REQUEST(PROMISE, promise, &promise));
}

static void take_cue(struct worker *worker, const Pb__Cue *cue)
{
    struct voter *voter = &worker->voter;
    struct launch *launch = worker->launch;
    require(cue->turn > voter->turns || voter->has_broken_promise,
            "one answer: %s is cued for a turn that it has passed", worker->client.name);
    require(cue->serial == voter->last.serial + 1, "one answer: %s has missed a cue",
            worker->client.name);
    require(cue->serial != launch->cue_serial || cue->turn == launch->cue_turn,
            "one answer: %s is cued for another turn than another rank", worker->client.name);
    if (cue->serial > launch->cue_serial) {
        launch->cue_serial = cue->serial;
        launch->cue_turn = cue->turn;
        tally(SEEN_CUE);
    }
    voter->last = *cue;
    voter->last.series = BACKUP_SERIES;
    voter->cued_turns |= UINT64_C(1) << (cue->turn > voter->turns ? cue->turn : voter->turns + 1);
    if (cue->stop && !voter->stop_turn)
        voter->stop_turn = cue->turn;
    if (cue->stop || voter->wish == PB__WISH__KIND__SAVE)
        voter->wish = PB__WISH__KIND__RULING;
}

static void obey(struct worker *worker, const Pb__Ruling *ruling)
{
    struct voter *voter = &worker->voter;
    if (ruling->whole || ruling->ballot == voter->bound_to)
        voter->bound_to = 0;
    if (ruling->cue && ruling->cue->serial > voter->last.serial)
        take_cue(worker, ruling->cue);
    if (ruling->failure)
        voter->gave_up = true;
    else
        voter->wished_ms = 0;
}

void voter_hear(struct worker *worker, const Pb__Reply *notice)
{
    if (notice->body_case == PB__REPLY__BODY_POLL)
        promise(worker, notice->poll);
    else if (notice->body_case == PB__REPLY__BODY_RULING)
        obey(worker, notice->ruling);
    else if (notice->body_case == PB__REPLY__BODY_WISH)
        wish(worker, notice->wish->kind);
}

bool voter_must_wait(struct worker *worker)
{
    struct voter *voter = &worker->voter;
    if (!voter->asked_ms) {
        voter->asked_ms = now_ms();
        if (chance_one_in(WISH_ODDS))
            wish(worker, chance_one_in(WISH_ODDS) ? PB__WISH__KIND__STOP : PB__WISH__KIND__SAVE);
    }
    voter_tend(worker);
    voter->gave_up |= now_ms() - voter->asked_ms >= plan.job_timeout_ms;
    return !voter->gave_up && (voter->bound_to || voter->wish);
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
