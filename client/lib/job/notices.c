#include "client/lib/job/notices.h"

#include "client/lib/job/in_flight.h"
#include "client/lib/job/save_agreement.h"
#include "client/lib/job/supervisor.h"

static void handle_save_result(epochd_job *job, const pb_SaveResult *result)
{
    in_flight_end(job, result->ticket, result);
    struct series *series =
        result->has_commit ? series_find(&job->series, result->commit.series) : NULL;
    if (series && result->commit.id > series->newest_id) {
        series->newest_id = result->commit.id;
        series->saved_epoch = result->commit.position.epoch;
        job->finished = false;
        supervisor_note_commit(job, result);
    }
}

static void handle_stopping(epochd_job *job, const pb_Stopping *stopping)
{
    job->daemon_is_stopping = true;
    job->is_awaited = stopping->is_awaited;
    if (!job->is_saving)
        job_send_heartbeat(
            job, (pb_Heartbeat){.has_is_ready_for_stop = true, .is_ready_for_stop = true});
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
