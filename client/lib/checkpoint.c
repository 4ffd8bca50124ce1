/* Restoring, and what can be done with the checkpoint that it gives. */
#include "client/lib/reconnect.h"
#include "client/lib/tensors.h"
#include "proto/rules.h"
#include "proto/scope.h"
#include "proto/text.h"

#define scoped_tensors SCOPED(close_tensors) epochd_tensors *

struct shard {
    struct shard *next;
    int64_t rank;
    bool empty;
    char path[];
};

struct epochd_checkpoint {
    epochd_job *job;
    pb_Restored restored;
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

static bool make_checkpoint(epochd_job *job, const pb_Restored *restored,
                            epochd_checkpoint **result, struct error *error)
{
    epochd_checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    if (!checkpoint)
        return fail_memory(error);
    checkpoint->job = job;
    checkpoint->restored = *restored;
    const pb_Metric *metrics = checkpoint->restored.checkpoint.metrics;
    for (size_t i = 0; i < restored->checkpoint.metrics_count; i++)
        checkpoint->metrics[i] = (epochd_metric){metrics[i].name, metrics[i].value};
    if (restored->has_own_shard)
        checkpoint->own_shard = add_shard(checkpoint, job->rank, &restored->own_shard);
    job->refs++;
    *result = checkpoint;
    return true;
}

static bool check_shard_number(int64_t rank, struct error *error)
{
    return (rank >= 0 && rank < LIMIT_WORLD_SIZE) ||
           fail(error, ERROR_INVALID, "there is no shard %jd; shards are numbered by rank",
                (intmax_t)rank);
}

static bool name_shards(pb_Restore *request, const epochd_restore_options *options,
                        struct error *error)
{
    epochd_restore_options chosen = EPOCHD_RESTORE_OPTIONS_INIT;
    if (!api_read_options(&chosen, sizeof chosen, options, error) ||
        !rules_check_count(chosen.shard_count, LIMIT_NAMED_SHARDS, "named shards", error))
        return false;
    request->names_shards = chosen.shards != NULL;
    for (size_t i = 0; chosen.shards && i < chosen.shard_count; i++) {
        if (!check_shard_number(chosen.shards[i], error))
            return false;
        request->shards[request->shards_count++] = (uint32_t)chosen.shards[i];
    }
    return true;
}

static bool restore(epochd_job *job, const epochd_restore_options *options,
                    epochd_checkpoint **checkpoint, struct error *error)
{
    if (!job_drain(job, 0, error))
        return false;
    reconnect_patiently(job);
    pb_Restore *request = &channel_request(job->channel, pb_Request_restore_tag)->restore;
    if (!name_shards(request, options, error))
        job_note_failure(job, error);
    if (!job_call_collectively(job, &request->has_failure, &request->failure, pb_Reply_restored_tag,
                               error))
        return false;

    const pb_Restored *restored = &job->channel->reply.restored;
    job->terms.resume.restored_id = restored->checkpoint.id;
    job_resume_after(job, restored->has_checkpoint ? &restored->checkpoint.position : NULL);
    return !restored->has_checkpoint || make_checkpoint(job, restored, checkpoint, error);
}

epochd_status epochd_restore(epochd_job *job, const epochd_restore_options *options,
                             epochd_checkpoint **checkpoint)
{
    struct error *error = api_error();
    if (!api_require(checkpoint, error))
        return api_status(false);
    *checkpoint = NULL;
    if (!job_enter(job, error))
        return api_status(false);
    return job_exit(job, restore(job, options, checkpoint, error));
}

void epochd_checkpoint_close(epochd_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    /* If this fails the daemon has let go already, or will when the job closes. */
    struct error ignored;
    epochd_job *job = checkpoint->job;
    if (job_enter(job, &ignored)) {
        channel_request(job->channel, pb_Request_release_tag)->release.id =
            epochd_checkpoint_id(checkpoint);
        channel_call(job->channel, pb_Reply_done_tag, &ignored);
        job_exit(job, true);
    }
    job_unref(job);
    for (struct shard *next; checkpoint->opened; checkpoint->opened = next) {
        next = checkpoint->opened->next;
        free(checkpoint->opened);
    }
    free(checkpoint);
}

uint64_t epochd_checkpoint_id(const epochd_checkpoint *checkpoint)
{
    return checkpoint->restored.checkpoint.id;
}

epochd_position epochd_checkpoint_position(const epochd_checkpoint *checkpoint)
{
    const pb_Position *position = &checkpoint->restored.checkpoint.position;
    return (epochd_position){position->epoch, position->has_step ? position->step : EPOCHD_UNSET};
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

static bool open_shard(epochd_checkpoint *checkpoint, int64_t rank, const struct shard **shard,
                       struct error *error)
{
    for (*shard = checkpoint->opened; *shard; *shard = (*shard)->next)
        if ((*shard)->rank == rank)
            return true;
    struct channel *channel = checkpoint->job->channel;
    channel_request(channel, pb_Request_open_shard_tag)->open_shard =
        (pb_OpenShard){.id = epochd_checkpoint_id(checkpoint), .rank = (uint32_t)rank};
    if (!channel_call(channel, pb_Reply_shard_tag, error))
        return false;
    *shard = add_shard(checkpoint, rank, &channel->reply.shard);
    return *shard || fail_memory(error);
}

static bool find_shard(epochd_checkpoint *checkpoint, int64_t rank, const struct shard **shard,
                       struct error *error)
{
    if (!api_require(checkpoint, error))
        return false;
    epochd_job *job = checkpoint->job;
    if (rank == EPOCHD_UNSET)
        rank = job->rank;
    *shard = checkpoint->own_shard;
    if (*shard && rank == job->rank)
        return true;
    if (!check_shard_number(rank, error) || !job_enter(job, error))
        return false;
    bool opened = open_shard(checkpoint, rank, shard, error);
    job_exit(job, opened);
    return opened;
}

epochd_status epochd_checkpoint_shard(epochd_checkpoint *checkpoint, int64_t rank,
                                      const char **path)
{
    struct error *error = api_error();
    const struct shard *shard;
    if (!api_require(path, error) || !find_shard(checkpoint, rank, &shard, error))
        return api_status(false);
    *path = shard->path;
    return EPOCHD_OK;
}

epochd_status epochd_checkpoint_reject(epochd_checkpoint *checkpoint, const char *reason)
{
    struct error *error = api_error();
    if (!api_require(checkpoint, error) || !api_require(reason, error) ||
        !job_enter(checkpoint->job, error))
        return api_status(false);
    reconnect_patiently(checkpoint->job);
    struct channel *channel = checkpoint->job->channel;
    pb_Reject *request = &channel_request(channel, pb_Request_reject_tag)->reject;
    request->id = epochd_checkpoint_id(checkpoint);
    SET_TEXT(request->reason, reason);
    text_clean(request->reason);
    return job_exit(checkpoint->job, channel_call(channel, pb_Reply_done_tag, error));
}

static epochd_tensors *open_snapshot(const char *directory, struct error *error)
{
    char path[PATH_MAX];
    text_format(path, sizeof path, "%s/" SNAPSHOT_FILE, directory);
    return tensors_open(path, error);
}

epochd_status epochd_checkpoint_tensors(epochd_checkpoint *checkpoint, epochd_tensors **tensors)
{
    struct error *error = api_error();
    if (!api_require(tensors, error) || !api_require(checkpoint, error))
        return api_status(false);
    *tensors = open_snapshot(epochd_checkpoint_path(checkpoint), error);
    return api_status(*tensors);
}

epochd_status epochd_checkpoint_shard_tensors(epochd_checkpoint *checkpoint, int64_t rank,
                                              epochd_tensors **tensors)
{
    struct error *error = api_error();
    const struct shard *shard;
    if (!api_require(tensors, error) || !find_shard(checkpoint, rank, &shard, error))
        return api_status(false);
    *tensors = shard->empty ? tensors_open(NULL, error) : open_snapshot(shard->path, error);
    return api_status(*tensors);
}

static void close_tensors(epochd_tensors **tensors)
{
    epochd_tensors_close(*tensors);
}

epochd_status epochd_checkpoint_read_into(epochd_checkpoint *checkpoint,
                                          const epochd_tensor *tensors, size_t tensor_count,
                                          const epochd_tensor *shard, size_t shard_count)
{
    struct error *error = api_error();
    scoped_tensors main_file = NULL;
    scoped_tensors shard_file = NULL;
    if ((tensor_count && epochd_checkpoint_tensors(checkpoint, &main_file)) ||
        (shard_count && epochd_checkpoint_shard_tensors(checkpoint, EPOCHD_UNSET, &shard_file)))
        return api_status(false);
    return api_status(tensors_match(main_file, tensors, tensor_count, error) &&
                      tensors_match(shard_file, shard, shard_count, error) &&
                      tensors_read(main_file, tensors, tensor_count, error) &&
                      tensors_read(shard_file, shard, shard_count, error));
}
