/*
 * A snapshot: the save of tensors that stops training for one memory copy. save.c has the steps
 * before and after these.
 *
 * 1. Lay the tensors out as two safetensors files: the chief's, and this rank's shard.
 * 2. Acquire a slot of shared memory from the daemon, which later writes it to disk, or
 *    with flush_seconds keeps it staged.
 * 3. Copy the files into the slot, on several threads, and hand it over. With `overlap` the call
 *    returns first, and one thread does both in the background, for all but the unfenced tensors.
 *
 * What can fail:
 * - The daemon has no slot to give, or it would not fit under the worker's memory limit: the files
 *   are written to directories instead, which is only slower.
 * - The background thread cannot start: the call makes the copy itself.
 * - A tensor is malformed, a copy from the GPU fails, or a tensor is seen to change during an
 *   overlapped copy: the save fails, on all ranks.
 */
#include <string.h>

#include "client/lib/calls/save.h"
#include "client/lib/save/overlap.h"
#include "client/lib/save/slots.h"
#include "client/lib/save/staging.h"
#include "common/parallel.h"
#include "common/rules.h"
#include "common/scope.h"

/* With overlap, only the tensors' data may be read after the call has returned. */
static bool copy_state(struct snapshot *snapshot)
{
    epochd_save_options *options = &snapshot->save.options;
    if (!options->state || !options->overlap)
        return true;
    if (!(snapshot->state = malloc(options->state_bytes ? options->state_bytes : 1)))
        return fail_memory(&snapshot->save.failure);
    options->state = memcpy(snapshot->state, options->state, options->state_bytes);
    return true;
}

static bool plan_shard(struct save *save, struct safetensors_layout *layout,
                       const epochd_tensor *tensors, size_t count)
{
    struct error *error = &save->failure;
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
    return count == 0 || safetensors_plan(layout, all, count, &save->job->shard_header, error);
}

static bool acquire_slot(struct snapshot *snapshot)
{
    struct save *save = &snapshot->save;
    uint64_t bytes = snapshot_shard_offset(snapshot) + snapshot->shard.bytes;
    struct mapped_slot *slot = slots_acquire(save->job, bytes, &save->failure);
    if (!slot)
        return false;
    save->one_time_ns = slot->populator_wait_ns;
    if (snapshot->cuda)
        slots_want_pin(slot, save->options.cuda->device);
    snapshot->memory = slot->memory;
    save->request.has_slot = true;
    save->request.slot = (pb_SlotContents){.index = (uint32_t)(slot - save->job->slots),
                                           .main_bytes = snapshot->main.bytes,
                                           .shard_offset = snapshot_shard_offset(snapshot),
                                           .shard_bytes = snapshot->shard.bytes};
    save->job->last_slot = slot;
    snapshot_copy_unfenced(snapshot, parallel_cpus());
    snapshot_start_gpu_copies(snapshot);
    return true;
}

static void write_files(struct snapshot *snapshot)
{
    struct save *save = &snapshot->save;
    if (save->request.staged && !save->failure.code)
        staging_note_no_slot(save->job);
    save->request.staged = false;
    snapshot_write_files(snapshot);
}

static bool plan(struct snapshot *snapshot, const epochd_tensor *tensors, size_t tensor_count,
                 const epochd_tensor *shard, size_t shard_count)
{
    struct save *save = &snapshot->save;
    epochd_job *job = save->job;
    if (save->failure.code || !copy_state(snapshot) ||
        (job->rank == 0 && !safetensors_plan(&snapshot->main, tensors, tensor_count,
                                             &job->main_header, &save->failure)) ||
        !plan_shard(save, &snapshot->shard, shard, shard_count) ||
        (save->options.cuda && !cuda_order_after(&job->cuda, save->options.cuda, &save->failure)))
        return false;
    snapshot->cuda = save->options.cuda ? job->cuda : NULL;
    return snapshot->main.bytes + snapshot->shard.bytes > 0;
}

epochd_status epochd_snapshot(epochd_job *job, int64_t epoch, const epochd_tensor *tensors,
                              size_t tensor_count, const epochd_tensor *shard, size_t shard_count,
                              const epochd_save_options *options)
{
    struct error *error = api_error();
    if (!job_lock(job, error))
        return api_status(false);
    struct snapshot *snapshot = calloc(1, sizeof *snapshot);
    if (!snapshot)
        return job_unlock(job, fail_memory(error));
    struct save *save = &snapshot->save;
    if (!save_begin(save, job, epoch, options, error)) {
        snapshot_free(snapshot);
        return job_unlock(job, false);
    }
    save->request.snapshot = true;
    save->request.has_staged = save->request.staged = save->may_stage;
    if (plan(snapshot, tensors, tensor_count, shard, shard_count)) {
        if (!acquire_slot(snapshot)) {
            write_files(snapshot);
        } else if (save->options.overlap && overlap_begin(job, snapshot)) {
            return job_unlock(job, save_return(save, error));
        } else {
            snapshot_copy(snapshot, parallel_cpus());
        }
    }
    bool saved = save_finish(save, error);
    snapshot_free(snapshot);
    return job_unlock(job, saved);
}

epochd_status epochd_fence(epochd_job *job)
{
    if (!job_lock(job, api_error()))
        return api_status(false);
    overlap_finish(job);
    return job_unlock(job, true);
}

epochd_status epochd_hold(epochd_job *job, epochd_tensors **tensors)
{
    struct error *error = api_error();
    if (!api_require(tensors, error))
        return api_status(false);
    *tensors = NULL;
    if (!job_lock(job, error))
        return api_status(false);
    overlap_finish(job);
    return job_unlock(job, slots_hold(job, tensors, error));
}

epochd_status epochd_release(epochd_job *job)
{
    if (!job_lock(job, api_error()))
        return api_status(false);
    job->held_slots = 0;
    return job_unlock(job, true);
}

static epochd_status reserve(epochd_job *job, uint64_t bytes, const int64_t *device)
{
    struct error *error = api_error();
    if (!job_lock(job, error))
        return api_status(false);
    overlap_finish(job);
    return job_unlock(job,
                      slots_reserve(job, staging_is_wanted(job) ? 2 : 1, bytes, device, error));
}

epochd_status epochd_reserve(epochd_job *job, uint64_t bytes)
{
    return reserve(job, bytes, NULL);
}

epochd_status epochd_reserve_pinned(epochd_job *job, uint64_t bytes, int64_t device)
{
    return reserve(job, bytes, &device);
}
