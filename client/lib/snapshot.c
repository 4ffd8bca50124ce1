/* A save of tensors: into a slot of shared memory if the daemon has one to give, or else files. */
#include <fcntl.h>
#include <sys/mman.h>

#include "client/lib/image.h"
#include "client/lib/save.h"
#include "proto/scope.h"
#include "proto/text.h"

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
    struct channel *channel = save->job->channel;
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

static void write_file(struct save *save, const struct image *image, bool shard)
{
    if (image->bytes == 0 || !save_make_dir(save, shard))
        return;
    char path[PATH_MAX];
    text_format(path, sizeof path, "%s/" SNAPSHOT_FILE, shard ? save->shard_path : save->main_path);
    scoped_fd fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || !image_write(image, fd) || close(scope_take_fd(&fd)) < 0)
        error_set_system(&save->trouble, errno, "cannot write %s", path);
}

static void fill(struct save *save, const epochd_tensor *tensors, size_t tensor_count,
                 const epochd_tensor *shard_tensors, size_t shard_count)
{
    SCOPED(image_clear) struct image main = {0};
    SCOPED(image_clear) struct image shard = {0};
    if (save->trouble.code ||
        (save->job->rank == 0 && !image_plan(&main, tensors, tensor_count, &save->trouble)) ||
        (shard_count && !image_plan(&shard, shard_tensors, shard_count, &save->trouble)))
        return;
    if (main.bytes + shard.bytes == 0 || copy_to_slot(save, &main, &shard))
        return;
    write_file(save, &main, false);
    write_file(save, &shard, true);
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
