#include "client/lib/voter.h"

#include "client/lib/reconnect.h"
#include "proto/text.h"

enum {
    /* A wish may be dropped while a daemon restarts. */
    WISH_AGAIN_MS = 500
};

void voter_wish(epochd_job *job, struct series *series, pb_Wish_Kind kind)
{
    if (kind <= series->wish || series->stop_turn)
        return;
    series->wish = kind;
    job->voter.wished_ms = 0;
    job->voter.gave_up &= job->voter.bound_to != 0;
}

static void promise(epochd_job *job, const pb_Poll *poll)
{
    struct voter *voter = &job->voter;
    const struct series *series = series_find(job, poll->series);
    if (!voter->bound_to)
        voter->bound_to = poll->ballot;
    voter->gave_up = false;
    voter->wished_ms = clock_steady_ms();
    pb_Promise promise = {.ballot = poll->ballot,
                          .turns = series ? series->turns : 0,
                          .has_last = voter->last.serial != 0,
                          .last = voter->last};
    channel_tell(job->client.channel, pb_Request_promise_tag, pb_Promise_fields, &promise);
}

static void take_cue(epochd_job *job, const pb_Cue *cue)
{
    struct error ignored;
    struct series *series = series_open(job, cue->series, &ignored);
    job->voter.last = *cue;
    if (!series)
        return;
    bool is_known = series->cue_count && series->cues[series->cue_count - 1] == cue->turn;
    if (!is_known && series->cue_count < SERIES_CUES)
        series->cues[series->cue_count++] = cue->turn;
    if (cue->stop && !series->stop_turn)
        series->stop_turn = cue->turn;
    if (cue->stop || series->wish == pb_Wish_Kind_SAVE)
        series->wish = pb_Wish_Kind_RULING;
}

static void give_up(epochd_job *job, const char *why)
{
    if (!job->voter.gave_up)
        client_warn(&job->client, "the ranks cannot agree when to save: %s", why);
    job->voter.gave_up = true;
}

/* No ballot will come. A rank must still stop when told, and save to learn that it is fenced. */
static void go_it_alone(epochd_job *job, bool fenced)
{
    for (size_t i = 0; i < job->series_count; i++) {
        struct series *series = job->series[i];
        if (series->wish == pb_Wish_Kind_STOP)
            series->stop_turn = series->turns + 1;
        else if (series->wish == pb_Wish_Kind_SAVE && fenced && series->cue_count == 0)
            series->cues[series->cue_count++] = series->turns + 1;
        else
            continue;
        series->wish = pb_Wish_Kind_RULING;
    }
}

static void obey(epochd_job *job, const pb_Ruling *ruling)
{
    struct voter *voter = &job->voter;
    if (ruling->whole || ruling->ballot == voter->bound_to)
        voter->bound_to = 0;
    if (ruling->has_cue && ruling->cue.serial > voter->last.serial)
        take_cue(job, &ruling->cue);
    if (ruling->has_failure)
        give_up(job, ruling->failure.text);
    else
        voter->wished_ms = 0;
    if (ruling->has_failure && ruling->whole)
        go_it_alone(job, ruling->failure.code == ERROR_FENCED);
}

void voter_hear(epochd_job *job, const pb_Reply *notice)
{
    struct error ignored;
    if (notice->which_body == pb_Reply_poll_tag) {
        promise(job, &notice->poll);
    } else if (notice->which_body == pb_Reply_ruling_tag) {
        obey(job, &notice->ruling);
    } else if (notice->which_body == pb_Reply_wish_tag) {
        struct series *series = series_open(job, notice->wish.series, &ignored);
        if (series)
            voter_wish(job, series, notice->wish.kind);
    }
}

/* The chief's clock stands for all. */
static void notice_causes(epochd_job *job, struct series *series, bool timed)
{
    if (signals_have_come(&series->stop_signals))
        voter_wish(job, series, pb_Wish_Kind_STOP);
    if (timed && job->rank == 0 && series->cue_count == 0 &&
        cadence_is_time(&series->cadence, &series->policy, job->unsettled == 0))
        voter_wish(job, series, pb_Wish_Kind_SAVE);
}

static void send_wish(epochd_job *job)
{
    struct voter *voter = &job->voter;
    pb_Wish wish = {.series = BACKUP_SERIES, .seen = voter->last.serial};
    for (size_t i = 0; i < job->series_count; i++) {
        if (job->series[i]->wish > wish.kind) {
            wish.kind = job->series[i]->wish;
            SET_TEXT(wish.series, job->series[i]->name);
        }
    }
    if ((wish.kind || voter->bound_to) && clock_steady_ms() - voter->wished_ms >= WISH_AGAIN_MS) {
        voter->wished_ms = clock_steady_ms();
        channel_tell(job->client.channel, pb_Request_wish_tag, pb_Wish_fields, &wish);
    }
}

void voter_tend(epochd_job *job)
{
    for (size_t i = 0; i < job->series_count; i++) {
        struct series *series = job->series[i];
        const struct cadence *cadence = &series->cadence;
        /* A timer waits for the save that the last turn called for, which restarts it. */
        bool is_saving =
            job->open_backup || (series->due && !position_is(cadence->asked, cadence->saved));
        notice_causes(job, series, series->turns && !is_saving);
    }
    send_wish(job);
}

static bool must_wait(const epochd_job *job, const struct series *series)
{
    return !job->voter.gave_up && (job->voter.bound_to || series->wish);
}

static bool await_ruling(epochd_job *job, const struct series *series, struct error *error)
{
    struct channel *channel = job->client.channel;
    int64_t since_ms = clock_steady_ms();
    for (reconnect_patiently(job); must_wait(job, series); reconnect_patiently(job)) {
        send_wish(job);
        if (channel->broken.code)
            give_up(job, channel->broken.text);
        else if (clock_steady_ms() - since_ms >= channel->options.timeout_ms)
            give_up(job, "epochd has not answered within the job's timeout");
        else if (!channel_idle(channel, error))
            return false;
    }
    return true;
}

bool voter_take_turn(epochd_job *job, struct series *series, bool *cued, struct error *error)
{
    notice_causes(job, series, true);
    if (must_wait(job, series) && !await_ruling(job, series, error))
        return false;
    series->turns++;
    /* A cue that has come too late is still taken, which keeps the count of saves in step. */
    bool is_cued = series->cue_count && series->cues[0] <= series->turns;
    if (is_cued)
        memmove(series->cues, series->cues + 1, --series->cue_count * sizeof *series->cues);
    *cued = is_cued || voter_has_reached_stop(series);
    return true;
}

bool voter_has_reached_stop(const struct series *series)
{
    return series->stop_turn && series->turns >= series->stop_turn;
}
