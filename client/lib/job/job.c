/* What a worker knows of its job, and how it learns more. */
#include "client/lib/job/job.h"

#include "client/lib/job/save_agreement.h"
#include "client/lib/save/overlap.h"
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

static void hear_save_result(epochd_job *job, const pb_SaveResult *settled)
{
    if (settled->has_ticket && job->unsettled > 0)
        job->unsettled--;
    struct series *series = settled->has_commit ? series_find(job, settled->commit.series) : NULL;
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

bool job_settle(epochd_job *job, struct error *error)
{
    overlap_finish(job);
    return job_drain(job, 0, error);
}

epochd_status epochd_wait(epochd_job *job)
{
    struct error *error = api_error();
    if (!job_enter(job, error))
        return api_status(false);
    return job_exit(job, job_settle(job, error) && job_report(job, error));
}

int64_t epochd_rank(const epochd_job *job)
{
    return job->rank;
}

int64_t epochd_world_size(const epochd_job *job)
{
    return job->world_size;
}

int epochd_is_chief(const epochd_job *job)
{
    return job->rank == 0;
}

struct standing {
    int64_t saved_epoch;
    uint64_t saved_id;
    epochd_position resume_at;
    bool finished;
    uint32_t stage;
};

/* Where the lock cannot be had, in a child or a signal handler, nothing else is running either. */
static struct standing read_standing(epochd_job *job, const char *name)
{
    struct error ignored;
    bool entered = job_enter(job, &ignored);
    if (entered)
        channel_poll(job->client.channel);
    const struct series *series = series_find(job, name);
    struct standing standing = {.saved_epoch = series ? series->saved_epoch : -1,
                                .resume_at = series ? series->resume_at : (epochd_position){0},
                                .saved_id = series ? series->newest_id : 0,
                                .finished = job->finished,
                                .stage = job->join_request.stage};
    if (entered)
        job_exit(job, true);
    return standing;
}

int64_t epochd_series_saved_epoch(epochd_job *job, const char *series)
{
    return read_standing(job, series).saved_epoch;
}

epochd_position epochd_series_resume_at(epochd_job *job, const char *series)
{
    return read_standing(job, series).resume_at;
}

uint64_t epochd_series_saved_id(epochd_job *job, const char *series)
{
    return read_standing(job, series).saved_id;
}

int64_t epochd_saved_epoch(epochd_job *job)
{
    return epochd_series_saved_epoch(job, NULL);
}

epochd_position epochd_resume_at(epochd_job *job)
{
    return epochd_series_resume_at(job, NULL);
}

int epochd_finished(epochd_job *job)
{
    return read_standing(job, NULL).finished;
}

int64_t epochd_stage(epochd_job *job)
{
    return read_standing(job, NULL).stage;
}

const char *epochd_next_warning(epochd_job *job)
{
    return job ? client_next_warning(&job->client) : NULL;
}
