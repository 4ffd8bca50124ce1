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

#include "client/lib/job/in_flight.h"
#include "client/lib/job/supervisor.h"
#include "common/text.h"

enum {
    /* A proposal may be dropped while a daemon restarts. */
    PROPOSAL_RETRY_MS = 500
};

static void propose(epochd_job *job, struct series *series, pb_Proposal_Kind kind)
{
    if (kind <= series->proposal || series->stop_check)
        return;
    series->proposal = kind;
    job->agreement.proposed_ms = 0;
    job->agreement.gave_up &= job->agreement.promised_poll != 0;
}

void save_agreement_request(epochd_job *job, struct series *series, pb_Proposal_Kind kind)
{
    series->is_save_requested = true;
    propose(job, series, kind);
}

static void promise(epochd_job *job, const pb_Poll *poll)
{
    struct save_agreement *agreement = &job->agreement;
    const struct series *series = series_find(&job->series, poll->series);
    if (!agreement->promised_poll)
        agreement->promised_poll = poll->poll_id;
    agreement->gave_up = false;
    agreement->proposed_ms = clock_steady_ms();
    pb_Promise promise = {.poll_id = poll->poll_id,
                          .checks = series ? series->checks : 0,
                          .has_last = agreement->last.serial != 0,
                          .last = agreement->last};
    channel_send_oneway(job->client.channel, pb_Request_promise_tag, pb_Promise_fields, &promise);
}

static void add_save_point(epochd_job *job, const pb_SavePoint *save_point)
{
    struct error ignored;
    struct series *series = series_open(&job->series, save_point->series, &ignored);
    job->agreement.last = *save_point;
    if (!series)
        return;
    bool is_known = series->save_point_count &&
                    series->save_points[series->save_point_count - 1] == save_point->check;
    if (!is_known && series->save_point_count < SERIES_MAX_SAVE_POINTS)
        series->save_points[series->save_point_count++] = save_point->check;
    if (save_point->stop && !series->stop_check) {
        series->stop_check = save_point->check;
        supervisor_report(job, RUN_REPORT_STOPPING);
    }
    if (save_point->stop || series->proposal == pb_Proposal_Kind_SAVE)
        series->proposal = pb_Proposal_Kind_DECISION;
}

void save_agreement_give_up(epochd_job *job, const char *why)
{
    if (!job->agreement.gave_up)
        client_warn(&job->client, "the ranks cannot agree when to save: %s", why);
    job->agreement.gave_up = true;
}

/* No poll will come. A rank must still stop when told, and save to learn that it is fenced. */
static void decide_locally(epochd_job *job, bool fenced)
{
    supervisor_yield_to_sigterm(job);
    for (size_t i = 0; i < job->series.count; i++) {
        struct series *series = job->series.items[i];
        if (series->proposal == pb_Proposal_Kind_STOP)
            series->stop_check = series->checks + 1;
        else if (series->proposal == pb_Proposal_Kind_SAVE && fenced &&
                 series->save_point_count == 0)
            series->save_points[series->save_point_count++] = series->checks + 1;
        else
            continue;
        series->proposal = pb_Proposal_Kind_DECISION;
    }
}

static void handle_decision(epochd_job *job, const pb_Decision *decision)
{
    struct save_agreement *agreement = &job->agreement;
    if (decision->releases_all || decision->poll_id == agreement->promised_poll)
        agreement->promised_poll = 0;
    if (decision->has_save_point && decision->save_point.serial > agreement->last.serial)
        add_save_point(job, &decision->save_point);
    if (decision->has_failure)
        save_agreement_give_up(job, decision->failure.text);
    else
        agreement->proposed_ms = 0;
    if (decision->has_failure && decision->releases_all)
        decide_locally(job, decision->failure.code == ERROR_FENCED);
}

void save_agreement_handle_notice(epochd_job *job, const pb_Reply *notice)
{
    struct error ignored;
    if (notice->which_body == pb_Reply_poll_tag) {
        promise(job, &notice->poll);
    } else if (notice->which_body == pb_Reply_decision_tag) {
        handle_decision(job, &notice->decision);
    } else if (notice->which_body == pb_Reply_proposal_tag) {
        struct series *series = series_open(&job->series, notice->proposal.series, &ignored);
        if (notice->proposal.kind == pb_Proposal_Kind_STOP)
            supervisor_report(job, RUN_REPORT_TOLD_TO_STOP);
        if (series)
            save_agreement_request(job, series, notice->proposal.kind);
    }
}

/* Only the chief's clock triggers timed saves. */
void save_agreement_propose_if_triggered(epochd_job *job, struct series *series, bool timed)
{
    if (signals_have_arrived(&series->stop_signals))
        propose(job, series, pb_Proposal_Kind_STOP);
    if (timed && job->rank == 0 && series->save_point_count == 0 &&
        schedule_timer_is_due(&series->schedule, &series->policy,
                              !in_flight_is_writing(job) && !job->held_slots))
        propose(job, series, pb_Proposal_Kind_SAVE);
}

void save_agreement_send_proposal(epochd_job *job)
{
    struct save_agreement *agreement = &job->agreement;
    pb_Proposal proposal = {.series = BACKUP_SERIES, .seen = agreement->last.serial};
    for (size_t i = 0; i < job->series.count; i++) {
        if (job->series.items[i]->proposal > proposal.kind) {
            proposal.kind = job->series.items[i]->proposal;
            SET_TEXT(proposal.series, job->series.items[i]->name);
        }
    }
    if ((proposal.kind || agreement->promised_poll) &&
        clock_steady_ms() - agreement->proposed_ms >= PROPOSAL_RETRY_MS) {
        agreement->proposed_ms = clock_steady_ms();
        channel_send_oneway(job->client.channel, pb_Request_proposal_tag, pb_Proposal_fields,
                            &proposal);
    }
}

void save_agreement_tick(epochd_job *job)
{
    for (size_t i = 0; i < job->series.count; i++) {
        struct series *series = job->series.items[i];
        const struct schedule *schedule = &series->schedule;
        /* A timer waits for the save that the last check called for, which restarts it. */
        bool is_saving =
            job->open_backup ||
            (series->is_due && !position_equal(schedule->last_checked, schedule->last_saved));
        save_agreement_propose_if_triggered(job, series, series->checks && !is_saving);
    }
    save_agreement_send_proposal(job);
}

bool save_agreement_must_wait(const epochd_job *job, const struct series *series)
{
    return !job->agreement.gave_up && (job->agreement.promised_poll || series->proposal);
}

bool save_agreement_count_check(struct series *series)
{
    series->checks++;
    /* A save point that has come too late is still used, so that all ranks make as many saves. */
    bool is_save_point = series->save_point_count && series->save_points[0] <= series->checks;
    if (is_save_point) {
        memmove(series->save_points, series->save_points + 1,
                --series->save_point_count * sizeof *series->save_points);
        series->must_commit |= series->is_save_requested;
        series->is_save_requested = false;
    }
    return is_save_point || save_agreement_has_reached_stop(series);
}

bool save_agreement_has_reached_stop(const struct series *series)
{
    return series->stop_check && series->checks >= series->stop_check;
}
