/*
 * A save, as one rank sees it. backup.c and snapshot.c differ only in step 2.
 *
 * 1. save_begin() checks the arguments, waits for an overlapped copy of the save before, rejoins a
 *    daemon that has restarted, and describes the save: its series, position, metrics and identity.
 * 2. The data goes into directories in the daemon's store, or into a slot of shared memory.
 * 3. save_hand_over() passes those to the daemon, and the program goes on training.
 * 4. The daemons commit the checkpoint once all ranks have handed over. The result comes later,
 *    as a notice, which epochd_wait() waits for. A staged snapshot has none until the next
 *    replaces it or it is flushed, which a wait asks for.
 *
 * What can fail:
 * - A bad position or series, or a backup that is still open: the call fails, and no save begins.
 * - Anything else before the hand-over, such as a bad metric or a full disk: the failure is handed
 *   over in place of the data. So the save fails on all ranks, and none is left waiting.
 * - The commit: its failure is deferred, and the next call that saves, waits, restores, deletes or
 *   closes returns it.
 * - The daemon goes: saves that are open fail, and those in flight are reported as in doubt.
 */
#include "client/lib/calls/save.h"

#include "client/lib/job/in_flight.h"
#include "client/lib/liveness/reconnect.h"
#include "client/lib/save/overlap.h"
#include "client/lib/save/staging.h"
#include "client/lib/tensors/resident.h"
#include "common/rules.h"
#include "common/text.h"

enum {
    MAX_PREPARATION_SECONDS = 365 * 24 * 3600
};

static bool copy_metrics(pb_HandOver *request, const epochd_save_options *options,
                         struct error *error)
{
    const epochd_metric *metrics = options->metrics;
    if (!rules_check_count(options->metric_count, LIMIT_METRICS, "metrics", error) ||
        (options->metric_count && !api_require(metrics, error)))
        return false;
    for (size_t i = 0; i < options->metric_count; i++) {
        if (!rules_check_metric_name(metrics[i].name, error))
            return false;
        SET_TEXT(request->metrics[i].name, metrics[i].name);
        request->metrics[i].value = metrics[i].value;
    }
    request->metrics_count = (pb_size_t)options->metric_count;
    return true;
}

/* A typo in the metric's name would otherwise lose the best checkpoint silently. */
static void warn_of_missing_metric(const struct save *save)
{
    struct series *series = save->series;
    const pb_HandOver *request = &save->request;
    if (!series->policy.keep_best || series->warned_of_metric ||
        request->position.epoch == INITIAL_EPOCH)
        return;
    char given[LIMIT_TEXT_BYTES] = "";
    for (size_t i = 0; i < request->metrics_count; i++) {
        if (strcmp(request->metrics[i].name, series->policy.metric) == 0)
            return;
        text_append(given, sizeof given, "%s\"%s\"", i ? ", " : "", request->metrics[i].name);
    }
    series->warned_of_metric = true;
    client_warn(
        &save->job->client,
        "the series \"%s\" keeps the best by \"%s\", and a save without that cannot be one; "
        "this save has %s",
        series->name, series->policy.metric, given[0] ? given : "no metrics");
}

static void describe_training(struct save *save)
{
    const epochd_job *job = save->job;
    pb_HandOver *request = &save->request;
    save->series->reached = position_from_wire(&request->position);
    step_count_advance(&save->series->count, save->series->reached);
    request->steps = save->series->count.steps;
    request->has_steps = request->steps > 0;
    request->stage = job->join_request.stage;
    request->has_stage = request->stage > 0;
    if (job->rank != 0 || save->series != series_backup(&job->series) ||
        job->join_request.importing)
        return;
    request->label = job->identity.label;
    request->has_label = request->label != 0;
    if (job->identity.is_recorded)
        request->identity_count = identity_copy(&job->identity, request->identity);
}

bool save_begin(struct save *save, epochd_job *job, int64_t epoch,
                const epochd_save_options *options, struct error *error)
{
    epochd_save_options chosen = EPOCHD_SAVE_OPTIONS_INIT;
    if (!api_read_options(&chosen, sizeof chosen, options, error))
        return false;
    if (!position_to_wire(epoch, chosen.step, &save->request.position, error) ||
        !rules_check_alone(chosen.alone, (uint32_t)job->rank, error) ||
        !(save->series = series_open(&job->series, chosen.series, error)) ||
        !rules_check_saved_series(save->series->name, error))
        return false;
    if (!(chosen.preparation_seconds >= 0 && chosen.preparation_seconds <= MAX_PREPARATION_SECONDS))
        return fail(error, ERROR_INVALID, "preparation_seconds is %g; give 0 to %d",
                    chosen.preparation_seconds, MAX_PREPARATION_SECONDS);
    if (job->open_backup)
        return fail(error, ERROR_INVALID, "a backup is still open; end it before the next save");

    overlap_finish(job);
    residents_release(job, 0);

    save->job = job;
    job->last_slot = NULL;
    save->request.ticket = ++job->last_ticket;
    SET_TEXT(save->request.series, save->series->name);
    save->request.has_policy = !job->join_request.importing;
    save->request.policy = save->series->policy;
    save->options = chosen;
    save->began_ns = clock_steady_ns() - (int64_t)(chosen.preparation_seconds * 1e9);
    save->request.alone = chosen.alone;
    reconnect_blocking(job);
    job->is_saving = true;
    save->failure = job->client.channel->broken;
    if (copy_metrics(&save->request, &chosen, &save->failure) && job->rank == 0)
        warn_of_missing_metric(save);
    describe_training(save);
    save->may_stage = staging_allows(job, save->series);
    /* should_save must not say no on the chief for a save that the others know nothing of. */
    if (!chosen.alone || job->world_size == 1)
        save->series->schedule.last_saved = position_from_wire(&save->request.position);
    return true;
}

bool save_return(struct save *save, struct error *error)
{
    schedule_record_stall(&save->series->schedule, save->began_ns + save->one_time_ns);
    save->job->stall_ns += clock_steady_ns() - save->began_ns;
    save->has_returned = true;
    return job_report_failure(save->job, error);
}

bool save_finish(struct save *save, struct error *error)
{
    if (!save_hand_over(save, error))
        job_defer_failure(save->job, error);
    return save_return(save, error);
}

bool save_await_all(epochd_job *job, struct error *error)
{
    overlap_finish(job);
    in_flight_flush(job);
    return in_flight_await(job, 0, error);
}

epochd_status epochd_wait(epochd_job *job)
{
    struct error *error = api_error();
    if (!job_lock(job, error))
        return api_status(false);
    return job_unlock(job, save_await_all(job, error) && job_report_failure(job, error));
}
