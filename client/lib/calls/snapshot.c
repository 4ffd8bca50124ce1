#include "client/lib/calls/snapshot.h"

#include <fcntl.h>
#include <string.h>

#include "client/lib/save/overlap.h"
#include "client/lib/save/slots.h"
#include "client/lib/tensors/cuda.h"
#include "common/io.h"
#include "common/parallel.h"
#include "common/rules.h"
#include "common/scope.h"
#include "common/text.h"

/* With overlap, only the tensors' data may be read after the call has returned. */
static bool keep_state(struct snapshot *snapshot)
{
    epochd_save_options *options = &snapshot->save.options;
    if (!options->state || !options->overlap)
        return true;
    if (!(snapshot->state = malloc(options->state_bytes ? options->state_bytes : 1)))
        return fail_memory(&snapshot->save.trouble);
    options->state = memcpy(snapshot->state, options->state, options->state_bytes);
    return true;
}

static bool plan_shard(struct save *save, struct image *image, const epochd_tensor *tensors,
                       size_t count)
{
    struct error *error = &save->trouble;
    if (!rules_check_count(count, LIMIT_TENSORS, "tensors", error) ||
        (count && !api_require(tensors, error)))
        return false;
    scoped_memory epochd_tensor *all = calloc(count + 1, sizeof *all);
    if (!all)
        return fail_memory(error);
    for (size_t i = 0; i < count; i++)
        all[i] = tensors[i];
    uint64_t state_bytes = save->options.state_bytes;
    if (save->options.state)
        all[count++] =
            (epochd_tensor){STATE_NAME, EPOCHD_U8, 1, &state_bytes, (void *)save->options.state};
    return count == 0 || image_plan(image, all, count, &save->job->shard_header, error);
}

static uint64_t shard_offset(const struct snapshot *snapshot)
{
    return slot_align(snapshot->main.bytes);
}

static void start_gpu_copies(struct snapshot *snapshot)
{
    struct error *trouble = &snapshot->save.trouble;
    if (snapshot->cuda && cuda_start(snapshot->cuda, &snapshot->main, snapshot->memory, trouble))
        cuda_start(snapshot->cuda, &snapshot->shard, snapshot->memory + shard_offset(snapshot),
                   trouble);
}

void snapshot_copy(struct snapshot *snapshot, unsigned threads)
{
    /* The program's stream may still be writing the host's memory too, if that is pinned. */
    if (snapshot->cuda)
        cuda_await(snapshot->cuda, &snapshot->save.trouble);
    /* After trouble, an image may still have extents that only the GPU can read. */
    if (!snapshot->save.trouble.code) {
        image_copy(&snapshot->main, snapshot->memory, threads);
        image_copy(&snapshot->shard, snapshot->memory + shard_offset(snapshot), threads);
    }
}

void snapshot_free(struct snapshot *snapshot)
{
    image_clear(&snapshot->main);
    image_clear(&snapshot->shard);
    free(snapshot->state);
    free(snapshot);
}

static bool take_slot(struct snapshot *snapshot)
{
    struct save *save = &snapshot->save;
    uint64_t bytes = shard_offset(snapshot) + snapshot->shard.bytes;
    struct mapped_slot *slot = slots_claim(save->job, bytes, &save->trouble);
    if (!slot)
        return false;
    if (snapshot->cuda)
        cuda_pin(snapshot->cuda, slot);
    snapshot->memory = slot->memory;
    save->request.has_slot = true;
    save->request.slot = (pb_SlotContents){.index = (uint32_t)(slot - save->job->slots),
                                           .main_bytes = snapshot->main.bytes,
                                           .shard_offset = shard_offset(snapshot),
                                           .shard_bytes = snapshot->shard.bytes};
    start_gpu_copies(snapshot);
    return true;
}

/* A piece at a time, since a worker that has no slot may be short of memory. */
static void append_through_gpu(struct snapshot *snapshot, const struct image *image,
                               const char *directory)
{
    struct error *trouble = &snapshot->save.trouble;
    char path[PATH_MAX];
    text_format(path, sizeof path, "%s/" SNAPSHOT_FILE, directory);
    scoped_fd fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    scoped_memory uint8_t *buffer = malloc(IMAGE_PIECE_BYTES);
    bool written = fd >= 0 && buffer;
    for (size_t i = 0; i < image->extent_count; i++) {
        for (struct extent rest = image->extents[i]; written && rest.bytes > 0;) {
            size_t size = rest.bytes < IMAGE_PIECE_BYTES ? rest.bytes : IMAGE_PIECE_BYTES;
            if (!cuda_read(snapshot->cuda, (struct extent){rest.data, size}, buffer, trouble))
                return;
            written = io_write_all(fd, buffer, size);
            rest = (struct extent){(const uint8_t *)rest.data + size, rest.bytes - size};
        }
    }
    if (!written || close(scope_take_fd(&fd)) < 0)
        error_set_system(trouble, errno, "cannot write %s", path);
}

static void write_file(struct snapshot *snapshot, bool shard)
{
    struct save *save = &snapshot->save;
    const struct image *image = shard ? &snapshot->shard : &snapshot->main;
    if (image->bytes == 0)
        return;
    save_write_file(save, shard, SNAPSHOT_FILE, snapshot->cuda ? &(struct image){0} : image);
    if (snapshot->cuda && !save->trouble.code)
        append_through_gpu(snapshot, image, shard ? save->shard_path : save->main_path);
}

static bool plan(struct snapshot *snapshot, const epochd_tensor *tensors, size_t tensor_count,
                 const epochd_tensor *shard, size_t shard_count)
{
    struct save *save = &snapshot->save;
    epochd_job *job = save->job;
    if (save->trouble.code || !keep_state(snapshot) ||
        (job->rank == 0 &&
         !image_plan(&snapshot->main, tensors, tensor_count, &job->main_header, &save->trouble)) ||
        !plan_shard(save, &snapshot->shard, shard, shard_count) ||
        (save->options.cuda && !cuda_follow(&job->cuda, save->options.cuda, &save->trouble)))
        return false;
    snapshot->cuda = save->options.cuda ? job->cuda : NULL;
    return snapshot->main.bytes + snapshot->shard.bytes > 0;
}

epochd_status epochd_snapshot(epochd_job *job, int64_t epoch, const epochd_tensor *tensors,
                              size_t tensor_count, const epochd_tensor *shard, size_t shard_count,
                              const epochd_save_options *options)
{
    struct error *error = api_error();
    if (!job_enter(job, error))
        return api_status(false);
    struct snapshot *snapshot = calloc(1, sizeof *snapshot);
    if (!snapshot)
        return job_exit(job, fail_memory(error));
    struct save *save = &snapshot->save;
    if (!save_begin(save, job, epoch, options, error)) {
        snapshot_free(snapshot);
        return job_exit(job, false);
    }
    save->request.snapshot = true;
    if (plan(snapshot, tensors, tensor_count, shard, shard_count)) {
        if (!take_slot(snapshot)) {
            write_file(snapshot, false);
            write_file(snapshot, true);
        } else if (save->options.overlap && overlap_begin(job, snapshot)) {
            return job_exit(job, save_return(save, error));
        } else {
            snapshot_copy(snapshot, parallel_cpus());
        }
    }
    bool saved = save_finish(save, error);
    snapshot_free(snapshot);
    return job_exit(job, saved);
}
