/* The calls that say where a job stands. None waits for the daemon. */
#include "client/lib/job/job.h"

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

struct progress {
    int64_t saved_epoch;
    uint64_t saved_id;
    epochd_position resume_at;
    bool finished;
    uint32_t stage;
};

/* Where the lock cannot be had, in a child or a signal handler, nothing else is running either. */
static struct progress read_progress(epochd_job *job, const char *name)
{
    struct error ignored;
    bool locked = job_lock(job, &ignored);
    if (locked)
        channel_poll(job->client.channel);
    const struct series *series = series_find(&job->series, name);
    struct progress progress = {.saved_epoch = series ? series->saved_epoch : -1,
                                .resume_at = series ? series->resume_at : (epochd_position){0},
                                .saved_id = series ? series->newest_id : 0,
                                .finished = job->finished,
                                .stage = job->join_request.stage};
    if (locked)
        job_unlock(job, true);
    return progress;
}

int64_t epochd_series_saved_epoch(epochd_job *job, const char *series)
{
    return read_progress(job, series).saved_epoch;
}

epochd_position epochd_series_resume_at(epochd_job *job, const char *series)
{
    return read_progress(job, series).resume_at;
}

uint64_t epochd_series_saved_id(epochd_job *job, const char *series)
{
    return read_progress(job, series).saved_id;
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
    return read_progress(job, NULL).finished;
}

int64_t epochd_stage(epochd_job *job)
{
    return read_progress(job, NULL).stage;
}

const char *epochd_next_warning(epochd_job *job)
{
    return job ? client_next_warning(&job->client) : NULL;
}
