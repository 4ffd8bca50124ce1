/*
 * The calls that say when to save and when to stop. A save is due if the series' schedule says so,
 * or if the ranks have agreed on this check as a save point.
 */
#include "client/lib/job/save_agreement.h"
#include "client/lib/liveness/reconnect.h"

/* Fails only for an interruption. */
static bool await_decision(epochd_job *job, const struct series *series, struct error *error)
{
    struct channel *channel = job->client.channel;
    int64_t since_ms = clock_steady_ms();
    for (reconnect_blocking(job); save_agreement_must_wait(job, series); reconnect_blocking(job)) {
        save_agreement_send_proposal(job);
        if (channel->broken.code)
            save_agreement_give_up(job, channel->broken.text);
        else if (clock_steady_ms() - since_ms >= channel->options.timeout_ms)
            save_agreement_give_up(job, "epochd has not answered within the job's timeout");
        else if (!channel_idle(channel, error))
            return false;
    }
    return true;
}

static bool should_save(epochd_job *job, struct series *series, epochd_position position, bool last,
                        int *answer, struct error *error)
{
    struct schedule *schedule = &series->schedule;
    if (!position_equal(position, schedule->last_checked)) {
        save_agreement_propose_if_triggered(job, series, true);
        if (save_agreement_must_wait(job, series) && !await_decision(job, series, error))
            return false;
        series->is_due = save_agreement_count_check(series);
        if (series->checks == series->stop_check)
            series->ticket_before_stop = job->last_ticket;
        job->total_checks++;
        step_count_advance(&series->count, position);
        job->steps = series->count.steps;
        series->is_due |= schedule_advance(schedule, &series->policy, position);
    }
    *answer = (series->is_due || last) && !position_equal(position, schedule->last_saved);
    return true;
}

epochd_status epochd_should_save(epochd_job *job, const char *series, int64_t epoch, int64_t step,
                                 int last, int *answer)
{
    struct error *error = api_error();
    if (!api_require(answer, error) ||
        !rules_check_position(epoch, step != EPOCHD_UNSET, step, error) || !job_lock(job, error))
        return api_status(false);
    struct series *opened = series_open(&job->series, series, error);
    return job_unlock(job, opened && should_save(job, opened, (epochd_position){epoch, step}, last,
                                                 answer, error));
}

int epochd_should_stop(epochd_job *job)
{
    struct error ignored;
    if (!job_lock(job, &ignored))
        return 0;
    bool stop = false;
    for (size_t i = 0; i < job->series.count; i++)
        stop |= save_agreement_has_reached_stop(job->series.items[i]);
    job_unlock(job, true);
    return stop;
}

static epochd_status propose(epochd_job *job, const char *name, pb_Proposal_Kind kind)
{
    struct error *error = api_error();
    if (!job_lock(job, error))
        return api_status(false);
    struct series *series = series_open(&job->series, name, error);
    if (series) {
        save_agreement_request(job, series, kind);
        save_agreement_tick(job);
    }
    return job_unlock(job, series);
}

epochd_status epochd_request_save(epochd_job *job, const char *series)
{
    return propose(job, series, pb_Proposal_Kind_SAVE);
}

epochd_status epochd_request_stop(epochd_job *job, const char *series)
{
    return propose(job, series, pb_Proposal_Kind_STOP);
}

epochd_status epochd_stop_on_signal(epochd_job *job, const char *series, int signal_number)
{
    struct error *error = api_error();
    if (!job_lock(job, error))
        return api_status(false);
    struct series *opened = series_open(&job->series, series, error);
    job->has_unasked_sigterm = false;
    return job_unlock(job, opened && signals_catch(&opened->stop_signals, signal_number, error));
}

epochd_status epochd_leave_signal_to(int64_t worker_pid, int signal_number)
{
    return api_status(signals_leave_to((pid_t)worker_pid, signal_number, api_error()));
}
