#include "client/lib/job/job.h"

#include "common/text.h"

bool job_lock(epochd_job *job, struct error *error)
{
    if (!api_require(job, error) || !client_lock(&job->client, error))
        return false;
    job->call_edges++;
    return true;
}

epochd_status job_unlock(epochd_job *job, bool succeeded)
{
    job->call_edges++;
    return client_unlock(&job->client, succeeded);
}

/* What follows "the save at epoch 3 failed", and may be the same for many saves. */
static const char *cause_of(const struct error *error)
{
    const char *colon = strstr(error->text, ": ");
    return colon ? colon : error->text;
}

void job_defer_failure(epochd_job *job, const struct error *error)
{
    struct error *kept = &job->deferred_failure;
    if (!kept->code)
        *kept = *error;
    else if (error->code == ERROR_FENCED || error->code == ERROR_INTERRUPTED)
        error_set(kept, error->code, "%s; before that, %s", error->text, kept->text);
    else if (!strstr(kept->text, cause_of(error)))
        error_set(kept, kept->code, "%s; after that, %s", kept->text, error->text);
}

bool job_report_failure(epochd_job *job, struct error *error)
{
    if (!job->deferred_failure.code)
        return true;
    *error = job->deferred_failure;
    job->deferred_failure.code = ERROR_NONE;
    return false;
}

bool job_call_collectively(epochd_job *job, bool *has_failure, pb_Error *failure,
                           pb_size_t expected, struct error *error)
{
    *has_failure = job->deferred_failure.code != ERROR_NONE;
    failure->code = job->deferred_failure.code;
    SET_TEXT(failure->text, job->deferred_failure.text);
    if (!channel_call(job->client.channel, expected, error))
        job_defer_failure(job, error);
    job->is_awaited = false;
    return job_report_failure(job, error);
}

void job_send_heartbeat(epochd_job *job, pb_Heartbeat more)
{
    more.calls = job->total_checks;
    more.steps = job->steps;
    more.has_steps = more.steps != 0;
    more.awaited_ticket = job->awaited_ticket;
    more.has_awaited_ticket = more.awaited_ticket != 0;
    channel_send_oneway(job->client.channel, pb_Request_heartbeat_tag, pb_Heartbeat_fields, &more);
}
