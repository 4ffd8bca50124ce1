#include "client/lib/job/notices.h"

#include "client/lib/job/save_agreement.h"

static void hear_save_result(epochd_job *job, const pb_SaveResult *settled)
{
    if (settled->has_ticket && job->unsettled > 0)
        job->unsettled--;
    struct series *series =
        settled->has_commit ? series_find(&job->series, settled->commit.series) : NULL;
    if (series && settled->commit.id > series->newest_id) {
        series->newest_id = settled->commit.id;
        series->saved_epoch = settled->commit.position.epoch;
        job->finished = false;
    }
    if (settled->has_failure) {
        struct error error;
        error_set_received(&error, settled->failure.code, settled->failure.text);
        job_note_failure(job, &error);
    }
}

void job_hear(void *owner, const pb_Reply *notice)
{
    epochd_job *job = owner;
    switch (notice->which_body) {
    case pb_Reply_save_result_tag:
        hear_save_result(job, &notice->save_result);
        break;
    case pb_Reply_stopping_tag:
        job->daemon_is_stopping = true;
        break;
    case pb_Reply_resume_tag:
        job->join_request.resume = notice->resume;
        break;
    case pb_Reply_warning_tag:
        client_warn(&job->client, "%s", notice->warning.text);
        break;
    default:
        voter_hear(job, notice);
    }
}
