#include "client/lib/calls/checkpoint.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "client/lib/base/position.h"
#include "client/lib/liveness/reconnect.h"
#include "common/scope.h"
#include "common/text.h"
#include "proto/protocol.h"

struct epochd_checkpoint {
    struct client *client;
    epochd_job *job; /* NULL for a reader's */
    pb_Restored restored;
    /* A reader's. */
    char *job_name;
    int lock_fd;
    bool has_reconnected;
    epochd_metric metrics[LIMIT_METRICS];
    /* From the start or never, so they can be read after the job closes. */
    struct part *chief, *own_shard;
    struct part *opened;
};

static bool call_open_resident(epochd_checkpoint *checkpoint, const struct part *part,
                               bool from_disk, struct error *error)
{
    struct channel *channel = checkpoint->client->channel;
    channel_request(channel, pb_Request_open_resident_tag)->open_resident =
        (pb_OpenResident){epochd_checkpoint_id(checkpoint), part->number, from_disk};
    return channel_call(channel, pb_Reply_resident_tag, error);
}

static bool map_resident(epochd_checkpoint *checkpoint, struct part *part, struct error *error)
{
    struct channel *channel = checkpoint->client->channel;
    if (!call_open_resident(checkpoint, part, false, error))
        return false;
    scoped_fd fd = scope_take_fd(&channel->transport.attached_fd);
    if (!channel->reply.resident.has_bytes)
        return true;
    part->resident = resident_open(checkpoint->job, fd, &channel->reply.resident);
    return part->resident || fail_memory(error);
}

/* `found` may be in the channel's reply. */
static struct part *add_part(epochd_checkpoint *checkpoint, uint32_t number, const pb_Shard *found,
                             struct error *error)
{
    size_t size = strlen(found->path) + 1;
    struct part *part = malloc(sizeof *part + size);
    if (!part) {
        (void)fail_memory(error);
        return NULL;
    }
    *part = (struct part){.next = checkpoint->opened, .number = number, .empty = found->empty};
    memcpy(part->path, found->path, size);
    if (found->is_resident && !map_resident(checkpoint, part, error)) {
        free(part);
        return NULL;
    }
    part->is_file_verified = !part->resident;
    return checkpoint->opened = part;
}

static void free_checkpoint(epochd_checkpoint *checkpoint)
{
    scope_close(&checkpoint->lock_fd);
    free(checkpoint->job_name);
    for (struct part *next; checkpoint->opened; checkpoint->opened = next) {
        next = checkpoint->opened->next;
        resident_close(checkpoint->opened->resident);
        free(checkpoint->opened->state);
        free(checkpoint->opened);
    }
    free(checkpoint);
}

static bool add_first_parts(epochd_checkpoint *checkpoint, struct error *error)
{
    const pb_Restored *restored = &checkpoint->restored;
    pb_Shard chief = {.is_resident = restored->is_resident};
    SET_TEXT(chief.path, restored->path);
    if (!(checkpoint->chief = add_part(checkpoint, 0, &chief, error)))
        return false;
    if (!checkpoint->job || !restored->has_own_shard)
        return true;
    uint32_t number = (uint32_t)checkpoint->job->rank + 1;
    return (checkpoint->own_shard = add_part(checkpoint, number, &restored->own_shard, error));
}

bool checkpoint_new(struct client *client, epochd_job *job, epochd_checkpoint **result,
                    struct error *error)
{
    epochd_checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    if (!checkpoint)
        return fail_memory(error);
    checkpoint->client = client;
    checkpoint->job = job;
    checkpoint->lock_fd = -1;
    checkpoint->restored = client->channel->reply.restored;
    const pb_Checkpoint *described = &checkpoint->restored.checkpoint;
    for (size_t i = 0; i < described->metrics_count; i++)
        checkpoint->metrics[i] =
            (epochd_metric){described->metrics[i].name, described->metrics[i].value};
    if (!add_first_parts(checkpoint, error)) {
        free_checkpoint(checkpoint);
        return false;
    }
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
    free_checkpoint(checkpoint);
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

struct part *checkpoint_chief_part(const epochd_checkpoint *checkpoint)
{
    return checkpoint->chief;
}

/* The job may be closed or have saved again, so the daemon is asked only for a repair. */
bool checkpoint_verify_file(epochd_checkpoint *checkpoint, struct part *part, struct error *error)
{
    if (part->is_file_verified)
        return true;
    char path[PATH_MAX];
    text_format(path, sizeof path, "%s/" SNAPSHOT_FILE, part->path);
    bool is_intact = resident_matches_file(part->resident, path);
    if (!is_intact && client_lock(checkpoint->client, error)) {
        is_intact = call_open_resident(checkpoint, part, true, error);
        client_unlock(checkpoint->client, is_intact);
    }
    if (is_intact)
        part->is_file_verified = true;
    return is_intact ||
           fail(error, error->code, "%s is damaged, or has been pruned: %s", path, error->text);
}

epochd_status epochd_checkpoint_files(epochd_checkpoint *checkpoint, const char **path)
{
    struct error *error = api_error();
    if (!api_require(checkpoint, error) || !api_require(path, error) ||
        !checkpoint_verify_file(checkpoint, checkpoint->chief, error))
        return api_status(false);
    *path = checkpoint->chief->path;
    return EPOCHD_OK;
}

const char *epochd_checkpoint_path(const epochd_checkpoint *checkpoint)
{
    struct error error;
    if (checkpoint_verify_file((epochd_checkpoint *)checkpoint, checkpoint->chief, &error))
        return checkpoint->chief->path;
    if (client_lock(checkpoint->client, &(struct error){0})) {
        client_warn(checkpoint->client, "%s", error.text);
        client_unlock(checkpoint->client, true);
    }
    return "/nonexistent/damaged-checkpoint";
}

const char *epochd_checkpoint_location(const epochd_checkpoint *checkpoint)
{
    return checkpoint->chief->path;
}

static bool open_shard(epochd_checkpoint *checkpoint, int64_t rank, struct part **shard,
                       struct error *error)
{
    for (*shard = checkpoint->opened; *shard; *shard = (*shard)->next)
        if ((*shard)->number == rank + 1)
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
    return (*shard = add_part(checkpoint, (uint32_t)rank + 1, &channel->reply.shard, error));
}

bool checkpoint_find_shard(epochd_checkpoint *checkpoint, int64_t rank, struct part **shard,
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
    if (*shard && rank == (*shard)->number - 1)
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
    struct part *shard;
    if (!api_require(path, error) || !checkpoint_find_shard(checkpoint, rank, &shard, error) ||
        !checkpoint_verify_file(checkpoint, shard, error))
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
