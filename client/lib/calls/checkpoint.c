#include "client/lib/calls/checkpoint.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "client/lib/base/position.h"
#include "client/lib/liveness/reconnect.h"
#include "common/scope.h"
#include "common/text.h"

struct epochd_checkpoint {
    struct client *client;
    epochd_job *job; /* NULL for a reader's */
    pb_Restored restored;
    /* A reader's. */
    char *job_name;
    int lock_fd;
    bool has_reconnected;
    epochd_metric metrics[LIMIT_METRICS];
    struct shard *own_shard; /* from the start or never, so it can be read after the job closes */
    struct shard *opened;
};

static struct shard *add_shard(epochd_checkpoint *checkpoint, int64_t rank, const pb_Shard *found)
{
    size_t size = strlen(found->path) + 1;
    struct shard *shard = malloc(sizeof *shard + size);
    if (!shard)
        return NULL;
    *shard = (struct shard){.next = checkpoint->opened, .rank = rank, .empty = found->empty};
    memcpy(shard->path, found->path, size);
    checkpoint->opened = shard;
    return shard;
}

bool checkpoint_new(struct client *client, epochd_job *job, epochd_checkpoint **result,
                    struct error *error)
{
    epochd_checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    if (!checkpoint)
        return fail_memory(error);
    const pb_Restored *restored = &client->channel->reply.restored;
    checkpoint->client = client;
    checkpoint->job = job;
    checkpoint->lock_fd = -1;
    checkpoint->restored = *restored;
    const pb_Metric *metrics = checkpoint->restored.checkpoint.metrics;
    for (size_t i = 0; i < restored->checkpoint.metrics_count; i++)
        checkpoint->metrics[i] = (epochd_metric){metrics[i].name, metrics[i].value};
    if (job && restored->has_own_shard)
        checkpoint->own_shard = add_shard(checkpoint, job->rank, &restored->own_shard);
    client->refs++;
    *result = checkpoint;
    return true;
}

/* Without either, the files are still held for as long as the daemon runs. */
void checkpoint_hold_for_reader(epochd_checkpoint *checkpoint, const char *job_name)
{
    char directory[PATH_MAX];
    text_format(directory, sizeof directory, "%s/..", checkpoint->restored.path);
    checkpoint->job_name = strdup(job_name);
    checkpoint->lock_fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    flock(checkpoint->lock_fd, LOCK_SH | LOCK_NB);
}

bool checkpoint_check_shard_number(int64_t rank, struct error *error)
{
    return (rank >= 0 && rank < LIMIT_WORLD_SIZE) ||
           fail(error, ERROR_INVALID, "there is no shard %jd; shards are numbered by rank",
                (intmax_t)rank);
}

void epochd_checkpoint_close(epochd_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    /* If this fails the daemon has released it already, or will when the job closes. */
    struct error ignored;
    struct client *client = checkpoint->client;
    if (client_lock(client, &ignored)) {
        /* Closing would leave the lock to forked children. */
        flock(checkpoint->lock_fd, LOCK_UN);
        channel_request(client->channel, pb_Request_release_tag)->release.id =
            epochd_checkpoint_id(checkpoint);
        channel_call(client->channel, pb_Reply_done_tag, &ignored);
        client_unlock(client, true);
    }
    client_unref(client);
    scope_close(&checkpoint->lock_fd);
    free(checkpoint->job_name);
    for (struct shard *next; checkpoint->opened; checkpoint->opened = next) {
        next = checkpoint->opened->next;
        free(checkpoint->opened->state);
        free(checkpoint->opened);
    }
    free(checkpoint);
}

int epochd_checkpoint_is_final(const epochd_checkpoint *checkpoint)
{
    return checkpoint->restored.final;
}

uint64_t epochd_checkpoint_id(const epochd_checkpoint *checkpoint)
{
    return checkpoint->restored.checkpoint.id;
}

epochd_position epochd_checkpoint_position(const epochd_checkpoint *checkpoint)
{
    return position_from_wire(&checkpoint->restored.checkpoint.position);
}

const char *epochd_checkpoint_series(const epochd_checkpoint *checkpoint)
{
    return checkpoint->restored.checkpoint.series;
}

int epochd_checkpoint_follows_gap(const epochd_checkpoint *checkpoint)
{
    return checkpoint->restored.gap;
}

int64_t epochd_checkpoint_world_size(const epochd_checkpoint *checkpoint)
{
    return checkpoint->restored.checkpoint.world_size;
}

const epochd_metric *epochd_checkpoint_metrics(const epochd_checkpoint *checkpoint, size_t *count)
{
    *count = checkpoint->restored.checkpoint.metrics_count;
    return checkpoint->metrics;
}

const char *epochd_checkpoint_path(const epochd_checkpoint *checkpoint)
{
    return checkpoint->restored.path;
}

static bool open_shard(epochd_checkpoint *checkpoint, int64_t rank, struct shard **shard,
                       struct error *error)
{
    for (*shard = checkpoint->opened; *shard; *shard = (*shard)->next)
        if ((*shard)->rank == rank)
            return true;
    struct channel *channel = checkpoint->client->channel;
    channel_poll(channel);
    if (checkpoint->job_name && channel->broken.code) {
        if (!channel_reopen(channel, error))
            return false;
        checkpoint->has_reconnected = true;
    }
    pb_OpenShard *request = &channel_request(channel, pb_Request_open_shard_tag)->open_shard;
    *request = (pb_OpenShard){.id = epochd_checkpoint_id(checkpoint), .rank = (uint32_t)rank};
    if (checkpoint->has_reconnected) {
        request->has_job = request->has_held = true;
        SET_TEXT(request->job, checkpoint->job_name);
        request->held = checkpoint->restored.checkpoint;
    }
    if (!channel_call(channel, pb_Reply_shard_tag, error))
        return false;
    *shard = add_shard(checkpoint, rank, &channel->reply.shard);
    return *shard || fail_memory(error);
}

bool checkpoint_find_shard(epochd_checkpoint *checkpoint, int64_t rank, struct shard **shard,
                           struct error *error)
{
    if (!api_require(checkpoint, error))
        return false;
    epochd_job *job = checkpoint->job;
    if (rank == EPOCHD_UNSET && !job)
        return fail(error, ERROR_INVALID, "a reader has no shard of its own; name a rank");
    if (rank == EPOCHD_UNSET)
        rank = job->rank;
    *shard = checkpoint->own_shard;
    if (*shard && rank == (*shard)->rank)
        return true;
    if (!checkpoint_check_shard_number(rank, error) || !client_lock(checkpoint->client, error))
        return false;
    bool opened = open_shard(checkpoint, rank, shard, error);
    client_unlock(checkpoint->client, opened);
    return opened;
}

epochd_status epochd_checkpoint_shard(epochd_checkpoint *checkpoint, int64_t rank,
                                      const char **path)
{
    struct error *error = api_error();
    struct shard *shard;
    if (!api_require(path, error) || !checkpoint_find_shard(checkpoint, rank, &shard, error))
        return api_status(false);
    *path = shard->path;
    return EPOCHD_OK;
}

epochd_status epochd_checkpoint_reject(epochd_checkpoint *checkpoint, const char *reason)
{
    struct error *error = api_error();
    if (!api_require(checkpoint, error) || !api_require(reason, error))
        return api_status(false);
    if (!checkpoint->job)
        return api_status(fail(error, ERROR_INVALID,
                               "a reader cannot reject a checkpoint; see `epochctl rollback`"));
    if (!job_lock(checkpoint->job, error))
        return api_status(false);
    reconnect_blocking(checkpoint->job);
    struct channel *channel = checkpoint->job->client.channel;
    pb_Reject *request = &channel_request(channel, pb_Request_reject_tag)->reject;
    request->id = epochd_checkpoint_id(checkpoint);
    SET_TEXT(request->reason, reason);
    text_clean(request->reason);
    return job_unlock(checkpoint->job, channel_call(channel, pb_Reply_done_tag, error));
}
