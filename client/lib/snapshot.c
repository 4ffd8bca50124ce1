#include "client/lib/snapshot.h"

#include "client/lib/cuda.h"
#include "client/lib/overlap.h"
#include "client/lib/slots.h"
#include "proto/parallel.h"
#include "proto/rules.h"
#include "proto/scope.h"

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
    /* After trouble, an image may still have extents that only the GPU can read. */
    if (!snapshot->save.trouble.code) {
        image_copy(&snapshot->main, snapshot->memory, threads);
        image_copy(&snapshot->shard, snapshot->memory + shard_offset(snapshot), threads);
    }
    if (snapshot->cuda)
        cuda_await(snapshot->cuda, &snapshot->save.trouble);
}

void snapshot_free(struct snapshot *snapshot)
{
    image_clear(&snapshot->main);
    image_clear(&snapshot->shard);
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

static void write_file(struct snapshot *snapshot, bool shard)
{
    const struct image *image = shard ? &snapshot->shard : &snapshot->main;
    if (image->bytes == 0)
        return;
    if (!snapshot->memory) {
        save_write_file(&snapshot->save, shard, SNAPSHOT_FILE, image);
        return;
    }
    struct extent whole = {snapshot->memory + (shard ? shard_offset(snapshot) : 0), image->bytes};
    save_write_file(&snapshot->save, shard, SNAPSHOT_FILE,
                    &(struct image){.extents = &whole, .extent_count = 1});
}

/* What is on a GPU has to pass through this process's own memory. */
static void write_files(struct snapshot *snapshot)
{
    scoped_memory uint8_t *copy = snapshot->memory =
        snapshot->cuda ? malloc(shard_offset(snapshot) + snapshot->shard.bytes) : NULL;
    if (copy) {
        start_gpu_copies(snapshot);
        snapshot_copy(snapshot, 1);
    } else if (snapshot->cuda) {
        (void)fail_memory(&snapshot->save.trouble);
    }
    write_file(snapshot, false);
    write_file(snapshot, true);
}

static bool plan(struct snapshot *snapshot, const epochd_tensor *tensors, size_t tensor_count,
                 const epochd_tensor *shard, size_t shard_count)
{
    struct save *save = &snapshot->save;
    epochd_job *job = save->job;
    if (save->trouble.code ||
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
        if (!take_slot(snapshot))
            write_files(snapshot);
        else if (save->options.overlap && overlap_begin(job, snapshot))
            return job_exit(job, save_return(save, error));
        else
            snapshot_copy(snapshot, parallel_cpus());
    }
    bool saved = save_finish(save, error);
    snapshot_free(snapshot);
    return job_exit(job, saved);
}
