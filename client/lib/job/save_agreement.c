/*
 * Rules about epochs and steps give every rank the same answer. A timer, a signal or a request
 * reaches one rank, so the ranks agree on where to save. They count in checks: a check is one call
 * of should_save at a new position.
 *
 *   rank                          coordinator
 *    | -- proposal --------------> |    from any rank, repeated until there is a decision
 *    | <-------------------- poll  |    to all ranks
 *    |  promise (checks so far) -> |    the rank makes no more checks until the decision
 *    | <--- decision (save point)  |    the first check that no rank has made
 *
 * If no decision comes, the rank warns and stops waiting, so training goes on.
 */
#include "client/lib/job/save_agreement.h"

#include "common/text.h"

enum {
    /* A proposal may be dropped while a daemon restarts. */
    PROPOSAL_AGAIN_MS = 500
};

void voter_proposal(epochd_job *job, struct series *series, pb_Proposal_Kind kind)
{
    if (kind <= series->proposal || series->stop_turn)
        return;
    series->proposal = kind;
    job->voter.proposed_ms = 0;
    job->voter.gave_up &= job->voter.bound_to != 0;
}

static void promise(epochd_job *job, const pb_Poll *poll)
{
    struct voter *voter = &job->voter;
    const struct series *series = series_find(&job->series, poll->series);
    if (!voter->bound_to)
        voter->bound_to = poll->poll_id;
    voter->gave_up = false;
    voter->proposed_ms = clock_steady_ms();
    pb_Promise promise = {.poll_id = poll->poll_id,
                          .checks = series ? series->turns : 0,
                          .has_last = voter->last.serial != 0,
                          .last = voter->last};
    channel_tell(job->client.channel, pb_Request_promise_tag, pb_Promise_fields, &promise);
}

static void take_save_point(epochd_job *job, const pb_SavePoint *save_point)
{
    struct error ignored;
    struct series *series = series_open(&job->series, save_point->series, &ignored);
    job->voter.last = *save_point;
    if (!series)
        return;
    bool is_known = series->save_point_count &&
                    series->save_points[series->save_point_count - 1] == save_point->check;
    if (!is_known && series->save_point_count < SERIES_SAVE_POINTS)
        series->save_points[series->save_point_count++] = save_point->check;
    if (save_point->stop && !series->stop_turn)
        series->stop_turn = save_point->check;
    if (save_point->stop || series->proposal == pb_Proposal_Kind_SAVE)
        series->proposal = pb_Proposal_Kind_DECISION;
}

void give_up(epochd_job *job, const char *why)
{
    if (!job->voter.gave_up)
        client_warn(&job->client, "the ranks cannot agree when to save: %s", why);
    job->voter.gave_up = true;
}

/* No poll will come. A rank must still stop when told, and save to learn that it is fenced. */
static void go_it_alone(epochd_job *job, bool fenced)
{
    for (size_t i = 0; i < job->series.count; i++) {
        struct series *series = job->series.items[i];
        if (series->proposal == pb_Proposal_Kind_STOP)
            series->stop_turn = series->turns + 1;
        else if (series->proposal == pb_Proposal_Kind_SAVE && fenced &&
                 series->save_point_count == 0)
            series->save_points[series->save_point_count++] = series->turns + 1;
        else
            continue;
        series->proposal = pb_Proposal_Kind_DECISION;
    }
}

static void obey(epochd_job *job, const pb_Decision *decision)
{
    struct voter *voter = &job->voter;
    if (decision->releases_all || decision->poll_id == voter->bound_to)
        voter->bound_to = 0;
    if (decision->has_save_point && decision->save_point.serial > voter->last.serial)
        take_save_point(job, &decision->save_point);
    if (decision->has_failure)
        give_up(job, decision->failure.text);
    else
        voter->proposed_ms = 0;
    if (decision->has_failure && decision->releases_all)
        go_it_alone(job, decision->failure.code == ERROR_FENCED);
}

void voter_hear(epochd_job *job, const pb_Reply *notice)
{
    struct error ignored;
    if (notice->which_body == pb_Reply_poll_tag) {
        promise(job, &notice->poll);
    } else if (notice->which_body == pb_Reply_decision_tag) {
        obey(job, &notice->decision);
    } else if (notice->which_body == pb_Reply_proposal_tag) {
        struct series *series = series_open(&job->series, notice->proposal.series, &ignored);
        if (series)
            voter_proposal(job, series, notice->proposal.kind);
    }
}

/* The chief's clock stands for all. */
void notice_causes(epochd_job *job, struct series *series, bool timed)
{
    if (signals_have_come(&series->stop_signals))
        voter_proposal(job, series, pb_Proposal_Kind_STOP);
    if (timed && job->rank == 0 && series->save_point_count == 0 &&
        cadence_is_time(&series->cadence, &series->policy, job->unsettled == 0))
        voter_proposal(job, series, pb_Proposal_Kind_SAVE);
}

void send_proposal(epochd_job *job)
{
    struct voter *voter = &job->voter;
    pb_Proposal proposal = {.series = BACKUP_SERIES, .seen = voter->last.serial};
    for (size_t i = 0; i < job->series.count; i++) {
        if (job->series.items[i]->proposal > proposal.kind) {
            proposal.kind = job->series.items[i]->proposal;
            SET_TEXT(proposal.series, job->series.items[i]->name);
        }
    }
    if ((proposal.kind || voter->bound_to) &&
        clock_steady_ms() - voter->proposed_ms >= PROPOSAL_AGAIN_MS) {
        voter->proposed_ms = clock_steady_ms();
        channel_tell(job->client.channel, pb_Request_proposal_tag, pb_Proposal_fields, &proposal);
    }
}

void voter_tend(epochd_job *job)
{
    for (size_t i = 0; i < job->series.count; i++) {
        struct series *series = job->series.items[i];
        const struct cadence *cadence = &series->cadence;
        /* A timer waits for the save that the last check called for, which restarts it. */
        bool is_saving =
            job->open_backup || (series->due && !position_is(cadence->asked, cadence->saved));
        notice_causes(job, series, series->turns && !is_saving);
    }
    send_proposal(job);
}

bool save_agreement_must_wait(const epochd_job *job, const struct series *series)
{
    return !job->voter.gave_up && (job->voter.bound_to || series->proposal);
}

bool save_agreement_count_check(struct series *series)
{
    series->turns++;
    /* A save point that has come too late is still used, so that all ranks make as many saves. */
    bool is_save_point = series->save_point_count && series->save_points[0] <= series->turns;
    if (is_save_point)
        memmove(series->save_points, series->save_points + 1,
                --series->save_point_count * sizeof *series->save_points);
    return is_save_point || voter_has_reached_stop(series);
}

bool voter_has_reached_stop(const struct series *series)
{
    return series->stop_turn && series->turns >= series->stop_turn;
}
