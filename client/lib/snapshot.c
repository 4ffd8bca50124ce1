/* A save of tensors: into a slot of shared memory if the daemon has one to give, or else files. */
#include <sys/mman.h>

#include "client/lib/save.h"
#include "proto/rules.h"
#include "proto/scope.h"

static void unmap(struct mapped_slot *slot)
{
    if (slot->memory)
        munmap(slot->memory, slot->bytes);
    *slot = (struct mapped_slot){0};
}

void snapshot_unmap_slots(epochd_job *job)
{
    for (size_t i = 0; i < LIMIT_SLOTS_PER_WORKER; i++)
        unmap(&job->slots[i]);
}

static void map(struct mapped_slot *slot, int fd, uint64_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return;
    /* A forked data loader would otherwise keep the memory alive after this worker is gone. */
    madvise(memory, bytes, MADV_DONTFORK);
    /* One call is cheaper than a fault for each page. */
    madvise(memory, bytes, MADV_POPULATE_WRITE);
    *slot = (struct mapped_slot){memory, bytes};
}

/* Returns NULL if there is none to be had. */
static struct mapped_slot *claim_slot(struct save *save, uint64_t bytes)
{
    struct channel *channel = save->job->client.channel;
    channel_request(channel, pb_Request_claim_slot_tag)->claim_slot.bytes = bytes;
    if (!channel_call(channel, pb_Reply_slot_tag, &save->trouble))
        return NULL;
    scoped_fd fd = scope_take_fd(&channel->socket.attached_fd);
    const pb_Slot *given = &channel->reply.slot;
    if (!given->has_index || given->index >= LIMIT_SLOTS_PER_WORKER)
        return NULL;

    /* A replacement is always larger, so this also catches one whose descriptor did not arrive. */
    struct mapped_slot *slot = &save->job->slots[given->index];
    if (fd >= 0 || slot->bytes != given->bytes)
        unmap(slot);
    if (fd >= 0)
        map(slot, fd, given->bytes);
    return slot->bytes >= bytes ? slot : NULL;
}

static bool copy_to_slot(struct save *save, const struct image *main, const struct image *shard)
{
    uint64_t shard_offset = slot_align(main->bytes);
    struct mapped_slot *slot = claim_slot(save, shard_offset + shard->bytes);
    if (!slot)
        return false;
    image_copy(main, slot->memory);
    image_copy(shard, slot->memory + shard_offset);
    save->request.has_slot = true;
    save->request.slot = (pb_SlotContents){.index = (uint32_t)(slot - save->job->slots),
                                           .main_bytes = main->bytes,
                                           .shard_offset = shard_offset,
                                           .shard_bytes = shard->bytes};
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
    uint64_t state_bytes = save->state_bytes;
    if (save->state)
        all[count++] = (epochd_tensor){STATE_NAME, EPOCHD_U8, 1, &state_bytes, (void *)save->state};
    return count == 0 || image_plan(image, all, count, error);
}

static void fill(struct save *save, const epochd_tensor *tensors, size_t tensor_count,
                 const epochd_tensor *shard_tensors, size_t shard_count)
{
    SCOPED(image_clear) struct image main = {0};
    SCOPED(image_clear) struct image shard = {0};
    if (save->trouble.code ||
        (save->job->rank == 0 && !image_plan(&main, tensors, tensor_count, &save->trouble)) ||
        !plan_shard(save, &shard, shard_tensors, shard_count))
        return;
    if (main.bytes + shard.bytes == 0 || copy_to_slot(save, &main, &shard))
        return;
    if (main.bytes)
        save_write_file(save, false, SNAPSHOT_FILE, &main);
    if (shard.bytes)
        save_write_file(save, true, SNAPSHOT_FILE, &shard);
}

epochd_status epochd_snapshot(epochd_job *job, int64_t epoch, const epochd_tensor *tensors,
                              size_t tensor_count, const epochd_tensor *shard, size_t shard_count,
                              const epochd_save_options *options)
{
    struct error *error = api_error();
    scoped_memory struct save *save = calloc(1, sizeof *save);
    if (!save)
        return api_status(fail_memory(error));
    if (!job_enter(job, error))
        return api_status(false);
    if (!save_begin(save, job, epoch, options, error))
        return job_exit(job, false);
    save->request.snapshot = true;
    fill(save, tensors, tensor_count, shard, shard_count);
    return job_exit(job, save_finish(save, error));
}
