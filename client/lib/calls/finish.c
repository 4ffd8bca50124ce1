/* The ends of training, and what tells one stage of it from another. */
#include "client/lib/calls/save.h"
#include "client/lib/job/run_record.h"
#include "client/lib/liveness/reconnect.h"

static void note_finished(epochd_job *job)
{
    series_restart(&job->series, series_backup(&job->series), NULL);
    job->finished = true;
}

static bool delete_backup(epochd_job *job, struct error *error)
{
    if (!job_settle(job, error))
        return false;
    reconnect_patiently(job);
    pb_DeleteBackup *request =
        &channel_request(job->client.channel, pb_Request_delete_backup_tag)->delete_backup;
    if (!job_call_collectively(job, &request->has_failure, &request->failure, pb_Reply_done_tag,
                               error))
        return false;
    note_finished(job);
    return true;
}

epochd_status epochd_delete_backup(epochd_job *job)
{
    struct error *error = api_error();
    if (!job_enter(job, error))
        return api_status(false);
    return job_exit(job, delete_backup(job, error));
}

static void warn_of_unsaved_end(epochd_job *job)
{
    epochd_position asked = series_backup(&job->series)->cadence.asked;
    epochd_position saved = series_backup(&job->series)->cadence.saved;
    bool is_later =
        asked.epoch > saved.epoch ||
        (asked.epoch == saved.epoch && saved.step != EPOCHD_UNSET && asked.step > saved.step);
    if (is_later && job->rank == 0)
        client_warn(&job->client, "training went on after the last backup, so a relaunch would "
                                  "repeat that part; give last=True to the last should_save");
}

static bool finish_stage(epochd_job *job, struct error *error)
{
    warn_of_unsaved_end(job);
    if (!job_settle(job, error))
        return false;
    reconnect_patiently(job);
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
    program_note(job->program, next, job->join_request.world_size,
                 has_finished ? job->join_request.resume.launch : 0);
    if (!has_finished)
        return false;
    job->join_request.stage = next.number;
    job->last_end = next.last_end;
    identity_begin_stage(&job->identity, next);
    note_finished(job);
    return true;
}

epochd_status epochd_finish(epochd_job *job)
{
    struct error *error = api_error();
    if (!job_enter(job, error))
        return api_status(false);
    return job_exit(job, finish(job, error));
}

epochd_status epochd_identify(epochd_job *job, const char *name, const char *value)
{
    struct error *error = api_error();
    if (!job_enter(job, error))
        return api_status(false);
    return job_exit(job, identity_set(&job->identity, name, value, error));
}

epochd_status epochd_label_stage(epochd_job *job, const char *label)
{
    struct error *error = api_error();
    if (!api_require(label, error) || !job_enter(job, error))
        return api_status(false);
    identity_set_label(&job->identity, label);
    return job_exit(job, true);
}
