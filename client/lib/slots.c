#include "client/lib/slots.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "client/lib/cuda.h"
#include "client/lib/overlap.h"
#include "proto/mapping.h"
#include "proto/parallel.h"
#include "proto/scope.h"

/* Linux has had it since 6.1, and glibc since 2.37. */
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

enum {
    /* For the header of a reserved snapshot, whose size the program does not know. */
    HEADER_ALLOWANCE_BYTES = 4 * 1024 * 1024
};

/* A huge page at a time, since the program cannot map any memory during each call. */
static void *touch_pages(void *argument)
{
    struct mapped_slot *slot = argument;
    for (uint64_t at; (at = atomic_fetch_add(&slot->touched, HUGE_PAGE_BYTES)) < slot->bytes;) {
        size_t size = slot->bytes - at < HUGE_PAGE_BYTES ? slot->bytes - at : HUGE_PAGE_BYTES;
        /* Huge pages make the copy, the hash and the write cheaper. They grow from a small one. */
        madvise(slot->memory + at, SLOT_ALIGNMENT, MADV_POPULATE_WRITE);
        if (size < HUGE_PAGE_BYTES || madvise(slot->memory + at, size, MADV_COLLAPSE) < 0)
            madvise(slot->memory + at, size, MADV_POPULATE_WRITE);
    }
    return NULL;
}

static void await_toucher(struct mapped_slot *slot)
{
    if (slot->has_toucher)
        pthread_join(slot->toucher, NULL);
    slot->has_toucher = false;
}

static void unmap(epochd_job *job, struct mapped_slot *slot)
{
    slot->touched = slot->bytes;
    await_toucher(slot);
    cuda_unpin(job->cuda, slot);
    if (slot->memory)
        munmap(slot->memory, slot->bytes);
    *slot = (struct mapped_slot){0};
}

void slots_unmap(epochd_job *job)
{
    for (size_t i = 0; i < LIMIT_SLOTS_PER_WORKER; i++)
        unmap(job, &job->slots[i]);
}

/* Touching a mapping past the end of its file would kill the program. */
static bool holds(int fd, uint64_t bytes)
{
    struct stat status;
    return fd >= 0 && fstat(fd, &status) == 0 && (uint64_t)status.st_size >= bytes;
}

static struct mapped_slot *claim(epochd_job *job, uint64_t bytes, struct error *error)
{
    struct channel *channel = job->client.channel;
    channel_request(channel, pb_Request_claim_slot_tag)->claim_slot.bytes = bytes;
    if (!channel_call(channel, pb_Reply_slot_tag, error))
        return NULL;
    scoped_fd fd = scope_take_fd(&channel->socket.attached_fd);
    const pb_Slot *given = &channel->reply.slot;
    if (!given->has_index || given->index >= LIMIT_SLOTS_PER_WORKER)
        return NULL;

    /* A replacement is always larger, so this also catches one whose descriptor did not arrive. */
    struct mapped_slot *slot = &job->slots[given->index];
    if (fd >= 0 || slot->bytes != given->bytes)
        unmap(job, slot);
    if (holds(fd, given->bytes) &&
        (slot->memory = mapping_open(fd, given->bytes, PROT_READ | PROT_WRITE))) {
        slot->bytes = given->bytes;
        /* A forked data loader would otherwise keep the memory alive after this worker is gone. */
        madvise(slot->memory, slot->bytes, MADV_DONTFORK);
    }
    return slot->bytes >= bytes ? slot : NULL;
}

struct mapped_slot *slots_claim(epochd_job *job, uint64_t bytes, struct error *error)
{
    struct mapped_slot *slot = claim(job, bytes, error);
    if (slot && slot->touched < slot->bytes)
        parallel_run(slot->bytes > HUGE_PAGE_BYTES ? parallel_cpus() : 1, touch_pages, slot);
    if (slot)
        await_toucher(slot);
    return slot;
}

epochd_status epochd_reserve(epochd_job *job, uint64_t bytes)
{
    struct error *error = api_error();
    if (!job_enter(job, error))
        return api_status(false);
    overlap_finish(job);
    struct error trouble = {0};
    uint64_t wanted = bytes < UINT64_MAX / 2 ? bytes + HEADER_ALLOWANCE_BYTES : bytes;
    struct mapped_slot *slot = claim(job, wanted, &trouble);
    if (slot && !slot->has_toucher)
        slot->has_toucher = parallel_start(&slot->toucher, touch_pages, slot) == 0;
    else if (!slot && !trouble.code)
        client_warn(&job->client,
                    "epochd has no %ju bytes of shared memory to give, so such snapshots are "
                    "written as files; see its snapshot-memory",
                    (uintmax_t)bytes);
    if (trouble.code)
        *error = trouble;
    return job_exit(job, !trouble.code);
}
