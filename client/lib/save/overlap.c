/*
 * The thread hands over as soon as it has copied, since epochd_fence() may come much later. It
 * never blocks on the job's lock, so a call that holds the lock can join the thread, and hand over
 * in its place.
 */
#include "client/lib/save/overlap.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/param.h>

#include "common/parallel.h"

struct overlap {
    struct snapshot *snapshot;
    uint64_t sample; /* of the tensors as they were at the call */
    pthread_t thread;
    bool is_joined, is_handed_over;
    atomic_bool is_awaited;
};

/* With a GPU, the stream may not have written even the host's tensors yet. */
static uint64_t take_sample(const struct snapshot *snapshot)
{
    return snapshot->cuda
               ? 0
               : safetensors_sample(&snapshot->main) + safetensors_sample(&snapshot->shard);
}

static void hand_over(struct overlap *overlap)
{
    struct error error;
    struct save *save = &overlap->snapshot->save;
    overlap->is_handed_over = true;
    if (!save_hand_over(save, &error))
        job_defer_failure(save->job, &error);
}

static void *copy_and_hand_over(void *argument)
{
    struct overlap *overlap = argument;
    struct client *client = &overlap->snapshot->save.job->client;
    pthread_setname_np(pthread_self(), "epochd-copy");
    /* The other cores are the program's. */
    snapshot_copy(overlap->snapshot, 1);
    if (take_sample(overlap->snapshot) != overlap->sample)
        error_set(&overlap->snapshot->save.failure, ERROR_INVALID,
                  "a tensor changed while its snapshot was being copied, so that is not saved; "
                  "with overlap, call fence before anything changes the tensors");
    for (; !overlap->is_awaited; poll(NULL, 0, 1)) {
        if (pthread_mutex_trylock(&client->mutex) != 0)
            continue;
        /* The program's callback is not to be run on this thread. */
        struct channel_options options = client->channel->options;
        client->channel->options.interrupted = NULL;
        hand_over(overlap);
        client->channel->options = options;
        pthread_mutex_unlock(&client->mutex);
        break;
    }
    return NULL;
}

bool overlap_begin(epochd_job *job, struct snapshot *snapshot)
{
    struct overlap *overlap = calloc(1, sizeof *overlap);
    if (!overlap)
        return false;
    overlap->snapshot = snapshot;
    overlap->sample = take_sample(snapshot);
    if (parallel_start(&overlap->thread, copy_and_hand_over, overlap) == 0)
        job->overlap = overlap;
    else
        free(overlap);
    return job->overlap != NULL;
}

bool overlap_is_under_way(const epochd_job *job)
{
    return job->overlap && !job->overlap->is_handed_over;
}

static void await_copy(struct overlap *overlap)
{
    overlap->is_awaited = true;
    if (!overlap->is_joined)
        pthread_join(overlap->thread, NULL);
    overlap->is_joined = true;
}

void overlap_finish(epochd_job *job)
{
    struct overlap *overlap = job->overlap;
    if (!overlap)
        return;
    int64_t began_ns = clock_steady_ns();
    await_copy(overlap);
    if (!overlap->is_handed_over)
        hand_over(overlap);
    /* A copy on the host takes a core from the program, even if that has not waited for it. */
    int64_t waited_ns = clock_steady_ns() - began_ns;
    job->stall_ns += waited_ns;
    overlap->snapshot->save.series->schedule.stall_ns +=
        MAX(waited_ns, overlap->snapshot->host_copy_ns);
    snapshot_free(overlap->snapshot);
    free(overlap);
    job->overlap = NULL;
}

void overlap_fail(epochd_job *job, const struct error *failure)
{
    if (!job->overlap)
        return;
    await_copy(job->overlap);
    job->overlap->snapshot->save.failure = *failure;
}
