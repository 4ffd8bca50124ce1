/* Reading what the library itself has put in a checkpoint: tensors, and ranks' opaque state. */
#include <fcntl.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "client/lib/calls/checkpoint.h"
#include "client/lib/tensors/safetensors_read.h"
#include "common/io.h"
#include "common/scope.h"
#include "common/text.h"

#define scoped_tensors SCOPED(close_tensors) epochd_tensors *

static epochd_tensors *open_snapshot(epochd_checkpoint *checkpoint, struct part *part,
                                     struct error *error)
{
    epochd_tensors *tensors = NULL;
    if (part->resident && (!safetensors_open_resident(part->resident, &tensors, error) || tensors))
        return tensors;
    char path[PATH_MAX];
    text_format(path, sizeof path, "%s/" SNAPSHOT_FILE, part->path);
    return checkpoint_verify_file(checkpoint, part, error) ? safetensors_open(path, error) : NULL;
}

epochd_status epochd_checkpoint_tensors(epochd_checkpoint *checkpoint, epochd_tensors **tensors)
{
    struct error *error = api_error();
    if (!api_require(tensors, error) || !api_require(checkpoint, error))
        return api_status(false);
    *tensors = open_snapshot(checkpoint, checkpoint_chief_part(checkpoint), error);
    return api_status(*tensors);
}

epochd_status epochd_checkpoint_shard_tensors(epochd_checkpoint *checkpoint, int64_t rank,
                                              epochd_tensors **tensors)
{
    struct error *error = api_error();
    struct part *shard;
    if (!api_require(tensors, error) || !checkpoint_find_shard(checkpoint, rank, &shard, error))
        return api_status(false);
    *tensors =
        shard->empty ? safetensors_open(NULL, error) : open_snapshot(checkpoint, shard, error);
    return api_status(*tensors);
}

const epochd_tensor *epochd_tensors_list(const epochd_tensors *tensors, size_t *count)
{
    return safetensors_list(tensors, count);
}

epochd_status epochd_tensors_read_into(const epochd_tensors *tensors, const epochd_tensor *into,
                                       size_t count)
{
    struct error *error = api_error();
    return api_status(api_require(tensors, error) &&
                      safetensors_match(tensors, into, count, error) &&
                      safetensors_read(tensors, into, count, error));
}

void epochd_tensors_close(epochd_tensors *tensors)
{
    safetensors_close(tensors);
}

static void close_tensors(epochd_tensors **tensors)
{
    safetensors_close(*tensors);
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
    return api_status(safetensors_match(main_file, tensors, tensor_count, error) &&
                      safetensors_match(shard_file, shard, shard_count, error) &&
                      safetensors_read(main_file, tensors, tensor_count, error) &&
                      safetensors_read(shard_file, shard, shard_count, error));
}

/* A shard that is no snapshot has no tensors. */
static epochd_tensors *open_any_tensors(epochd_checkpoint *checkpoint, struct part *shard,
                                        struct error *error)
{
    char path[PATH_MAX];
    text_format(path, sizeof path, "%s/" SNAPSHOT_FILE, shard->path);
    bool absent = !shard->resident && access(path, F_OK) < 0 && errno == ENOENT &&
                  access(shard->path, F_OK) == 0;
    return absent ? safetensors_open(NULL, error) : open_snapshot(checkpoint, shard, error);
}

/* `found_in` has one more than the rank, or 0. Nothing is read until all have been found. */
static bool gather_from_shard(epochd_checkpoint *checkpoint, int64_t rank,
                              const epochd_tensor *tensors, size_t count, int64_t *found_in,
                              struct error *error)
{
    struct part *shard;
    scoped_tensors file = checkpoint_find_shard(checkpoint, rank, &shard, error)
                              ? open_any_tensors(checkpoint, shard, error)
                              : NULL;
    for (size_t i = 0; file && i < count; i++) {
        if (!tensors[i].name || !safetensors_find(file, tensors[i].name))
            continue;
        if (found_in[i] && found_in[i] != rank + 1)
            return fail(
                error, ERROR_MISMATCH,
                "tensor \"%s\" is in the shards of ranks %jd and %jd; read it from one of them",
                tensors[i].name, (intmax_t)found_in[i] - 1, (intmax_t)rank);
        if (!safetensors_match(file, &tensors[i], 1, error) ||
            (found_in[i] && !safetensors_read(file, &tensors[i], 1, error)))
            return false;
        found_in[i] = rank + 1;
    }
    return file != NULL;
}

static bool gather_from_shards(epochd_checkpoint *checkpoint, const epochd_tensor *tensors,
                               size_t count, int64_t *found_in, struct error *error)
{
    for (int64_t rank = 0; rank < epochd_checkpoint_world_size(checkpoint); rank++)
        if (!gather_from_shard(checkpoint, rank, tensors, count, found_in, error))
            return false;
    for (size_t i = 0; i < count; i++)
        if (!found_in[i])
            return fail(error, ERROR_MISMATCH, "no shard has a tensor \"%s\"",
                        tensors[i].name ? tensors[i].name : "");
    return true;
}

epochd_status epochd_checkpoint_gather(epochd_checkpoint *checkpoint, const epochd_tensor *tensors,
                                       size_t count)
{
    struct error *error = api_error();
    if (count == 0)
        return EPOCHD_OK;
    if (!api_require(checkpoint, error) || !api_require(tensors, error))
        return api_status(false);
    scoped_memory int64_t *found_in = calloc(count, sizeof *found_in);
    bool located = found_in ? gather_from_shards(checkpoint, tensors, count, found_in, error)
                            : fail_memory(error);
    return api_status(located && gather_from_shards(checkpoint, tensors, count, found_in, error));
}

int64_t epochd_owner_of(const char *name, int64_t world_size)
{
    if (!name || world_size < 1)
        return -1;
    return (int64_t)(XXH3_64bits(name, strlen(name)) % (uint64_t)world_size);
}

static bool allocate_state(struct part *shard, size_t bytes, struct error *error)
{
    shard->state = malloc(bytes ? bytes : 1);
    shard->state_bytes = bytes;
    return shard->state || fail_memory(error);
}

static bool read_state_tensor(epochd_checkpoint *checkpoint, struct part *shard,
                              struct error *error)
{
    scoped_tensors file = open_any_tensors(checkpoint, shard, error);
    const epochd_tensor *saved = file ? safetensors_find(file, STATE_NAME) : NULL;
    if (!saved || saved->ndim != 1)
        return file != NULL;
    if (!allocate_state(shard, saved->shape[0], error))
        return false;
    epochd_tensor into = {STATE_NAME, EPOCHD_U8, 1, saved->shape, shard->state};
    return safetensors_match(file, &into, 1, error) && safetensors_read(file, &into, 1, error);
}

static bool read_state(epochd_checkpoint *checkpoint, struct part *shard, struct error *error)
{
    char path[PATH_MAX];
    text_format(path, sizeof path, "%s/" STATE_NAME, shard->path);
    scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    if (shard->resident || (fd < 0 && errno == ENOENT))
        return read_state_tensor(checkpoint, shard, error);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno(error, "cannot open %s", path);
    return allocate_state(shard, (size_t)status.st_size, error) &&
           (io_read_all_at(fd, shard->state, shard->state_bytes, 0) ||
            fail_errno(error, "cannot read %s", path));
}

epochd_status epochd_checkpoint_state(epochd_checkpoint *checkpoint, int64_t rank,
                                      const void **state, size_t *bytes)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    struct error *error = api_error();
    struct part *shard;
    if (!api_require(state, error) || !api_require(bytes, error) ||
        !checkpoint_find_shard(checkpoint, rank, &shard, error))
        return api_status(false);
    /* Not the job's lock: a worker's own shard can be read after the job is closed. */
    pthread_mutex_lock(&mutex);
    bool read = shard->state || read_state(checkpoint, shard, error);
    if (!read) {
        free(shard->state);
        shard->state = NULL;
    }
    *state = shard->state;
    *bytes = shard->state ? shard->state_bytes : 0;
    pthread_mutex_unlock(&mutex);
    return api_status(read);
}
