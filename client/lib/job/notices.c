#include "client/lib/job/notices.h"

#include "client/lib/job/save_agreement.h"
#include "client/lib/job/supervisor.h"

static void handle_save_result(epochd_job *job, const pb_SaveResult *result)
{
    if (result->has_ticket && job->saves_in_flight > 0)
        job->saves_in_flight--;
    struct series *series =
        result->has_commit ? series_find(&job->series, result->commit.series) : NULL;
    if (series && result->commit.id > series->newest_id) {
        series->newest_id = result->commit.id;
        series->saved_epoch = result->commit.position.epoch;
        job->finished = false;
        supervisor_note_commit(job, result);
    }
    if (result->has_failure) {
        struct error error;
        error_set_received(&error, result->failure.code, result->failure.text);
        job_defer_failure(job, &error);
    }
}

static void handle_stopping(epochd_job *job, const pb_Stopping *stopping)
{
    job->daemon_is_stopping = true;
    job->is_awaited = stopping->is_awaited;
    if (!job->is_saving)
        channel_send_oneway(job->client.channel, pb_Request_heartbeat_tag, pb_Heartbeat_fields,
                            &(pb_Heartbeat){.calls = job->total_checks,
                                            .has_is_ready_for_stop = true,
                                            .is_ready_for_stop = true});
}

void notices_handle(void *owner, const pb_Reply *notice)
{
    epochd_job *job = owner;
    switch (notice->which_body) {
    case pb_Reply_save_result_tag:
        handle_save_result(job, &notice->save_result);
        break;
    case pb_Reply_stopping_tag:
        handle_stopping(job, &notice->stopping);
        break;
    case pb_Reply_resume_tag:
        job->join_request.resume = notice->resume;
        break;
    case pb_Reply_warning_tag:
        client_warn(&job->client, "%s", notice->warning.text);
        break;
    default:
        save_agreement_handle_notice(job, notice);
    }
}
