#include "client/lib/job/job.h"

#include "common/text.h"

bool job_enter(epochd_job *job, struct error *error)
{
    return api_require(job, error) && client_enter(&job->client, error);
}

epochd_status job_exit(epochd_job *job, bool succeeded)
{
    return client_exit(&job->client, succeeded);
}

void job_note_failure(epochd_job *job, const struct error *error)
{
    struct error *kept = &job->unreported;
    if (!kept->code)
        *kept = *error;
    else if (error->code == ERROR_FENCED || error->code == ERROR_INTERRUPTED)
        error_set(kept, error->code, "%s; before that, %s", error->text, kept->text);
    else if (!strstr(kept->text, error->text))
        error_set(kept, kept->code, "%s; after that, %s", kept->text, error->text);
}

bool job_report(epochd_job *job, struct error *error)
{
    if (!job->unreported.code)
        return true;
    *error = job->unreported;
    job->unreported.code = ERROR_NONE;
    return false;
}

bool job_call_collectively(epochd_job *job, bool *has_failure, pb_Error *failure,
                           pb_size_t expected, struct error *error)
{
    *has_failure = job->unreported.code != ERROR_NONE;
    failure->code = job->unreported.code;
    SET_TEXT(failure->text, job->unreported.text);
    if (!channel_call(job->client.channel, expected, error))
        job_note_failure(job, error);
    return job_report(job, error);
}

bool job_drain(epochd_job *job, unsigned most, struct error *error)
{
    while (job->unsettled > most) {
        if (channel_await_notice(job->client.channel, error))
            continue;
        if (!job->client.channel->broken.code)
            return false;
        error_set(error, error->code, "a save may not have been committed: %s", error->text);
        job_note_failure(job, error);
        job->unsettled = 0;
    }
    return true;
}
