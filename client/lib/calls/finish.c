/* Finishing a stage of training, deleting the backups, and what identifies a stage. */
#include "client/lib/calls/save.h"
#include "client/lib/job/run_record.h"
#include "client/lib/job/supervisor.h"
#include "client/lib/liveness/reconnect.h"

static void mark_finished(epochd_job *job)
{
    series_rewind(&job->series, series_backup(&job->series), NULL);
    job->finished = true;
    supervisor_report(job, RUN_REPORT_FINISHED);
}

static bool delete_backup(epochd_job *job, struct error *error)
{
    if (!save_await_all(job, error))
        return false;
    reconnect_blocking(job);
    pb_DeleteBackup *request =
        &channel_request(job->client.channel, pb_Request_delete_backup_tag)->delete_backup;
    if (!job_call_collectively(job, &request->has_failure, &request->failure, pb_Reply_done_tag,
                               error))
        return false;
    mark_finished(job);
    return true;
}

epochd_status epochd_delete_backup(epochd_job *job)
{
    struct error *error = api_error();
    if (!job_lock(job, error))
        return api_status(false);
    return job_unlock(job, delete_backup(job, error));
}

static void warn_of_unsaved_end(epochd_job *job)
{
    epochd_position checked = series_backup(&job->series)->schedule.last_checked;
    epochd_position saved = series_backup(&job->series)->schedule.last_saved;
    bool is_later =
        checked.epoch > saved.epoch ||
        (checked.epoch == saved.epoch && saved.step != EPOCHD_UNSET && checked.step > saved.step);
    if (is_later && job->rank == 0 && !series_backup(&job->series)->is_last_lost)
        client_warn(&job->client, "training went on after the last backup, so a relaunch would "
                                  "repeat that part; give last=True to the last should_save");
}

/* The backup before it may be flush_seconds older, and must not pass for the final state. */
static void demand_last_backup(epochd_job *job)
{
    struct series *backup = series_backup(&job->series);
    if (!backup->is_last_lost)
        return;
    struct error error;
    error_set(&error, ERROR_UNAVAILABLE,
              "the last snapshot is not committed; save it again, and then finish");
    job_defer_failure(job, &error);
    backup->schedule.last_saved = (epochd_position){EPOCHD_UNSET, EPOCHD_UNSET};
}

static bool finish_stage(epochd_job *job, struct error *error)
{
    warn_of_unsaved_end(job);
    if (!save_await_all(job, error))
        return false;
    demand_last_backup(job);
    reconnect_blocking(job);
    pb_Finish *request = &channel_request(job->client.channel, pb_Request_finish_tag)->finish;
    request->stage = job->join_request.stage;
    return job_call_collectively(job, &request->has_failure, &request->failure, pb_Reply_done_tag,
                                 error);
}

/* After a failure the call can be made again, but another join must not resume this stage. */
static bool finish(epochd_job *job, struct error *error)
{
    bool has_finished = finish_stage(job, error);
    struct stage next = {job->join_request.stage + 1, series_backup(&job->series)->reached};
    run_record_update(job->run_record, next, job->join_request.world_size,
                      has_finished ? job->join_request.resume.launch : 0);
    if (!has_finished)
        return false;
    job->join_request.stage = next.number;
    job->last_end = next.last_end;
    identity_begin_stage(&job->identity, next);
    mark_finished(job);
    return true;
}

epochd_status epochd_finish(epochd_job *job)
{
    struct error *error = api_error();
    if (!job_lock(job, error))
        return api_status(false);
    return job_unlock(job, finish(job, error));
}

epochd_status epochd_identify(epochd_job *job, const char *name, const char *value)
{
    struct error *error = api_error();
    if (!job_lock(job, error))
        return api_status(false);
    return job_unlock(job, identity_set(&job->identity, name, value, error));
}

epochd_status epochd_label_stage(epochd_job *job, const char *label)
{
    struct error *error = api_error();
    if (!api_require(label, error) || !job_lock(job, error))
        return api_status(false);
    identity_set_label(&job->identity, label);
    return job_unlock(job, true);
}
