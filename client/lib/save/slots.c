/*
 * A slot is charged to the worker's cgroup, and the kernel cannot take its pages back. So a slot is
 * only filled while it fits under the limit, and a spare one only if it leaves as much again.
 * Without one, a snapshot is written as files, whose cache the kernel can take back.
 */
#include "client/lib/save/slots.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "client/lib/save/overlap.h"
#include "client/lib/tensors/cuda.h"
#include "common/mapping.h"
#include "common/parallel.h"
#include "common/scope.h"

/* Linux has had it since 5.14, and glibc since 2.35. */
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif
/* Linux has had it since 6.1, and glibc since 2.37. */
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

enum {
    /* For the header of a reserved snapshot, whose size the program does not know. */
    HEADER_ALLOWANCE_BYTES = 4 * 1024 * 1024,
    /* Other ranks may be filling their slots under the same limit, so it is read this often. */
    RECHECK_BYTES = 4 * HUGE_PAGE_BYTES,
    /* A spare slot is for while the disk is behind, and goes once it has been unused this long. */
    SPARE_IDLE_MS = 5000,
    CHECK_EVERY_MS = 1000,
};

static bool still_fits(struct mapped_slot *slot, uint64_t at)
{
    if (slot->has_limit && at % RECHECK_BYTES == 0 &&
        memory_limit_bytes_left(&slot->limit) < (int64_t)(slot->bytes - at))
        slot->is_too_large = true;
    return !slot->is_too_large;
}

/* A huge page at a time, since the program cannot map any memory during each call. */
static void *populate_pages(void *argument)
{
    struct mapped_slot *slot = argument;
    for (uint64_t at;
         (at = atomic_fetch_add(&slot->populated_bytes, HUGE_PAGE_BYTES)) < slot->bytes &&
         still_fits(slot, at);) {
        size_t size = slot->bytes - at < HUGE_PAGE_BYTES ? slot->bytes - at : HUGE_PAGE_BYTES;
        /* Huge pages make the copy, the hash and the write cheaper. They grow from a small one. */
        madvise(slot->memory + at, SLOT_ALIGNMENT, MADV_POPULATE_WRITE);
        if (size < HUGE_PAGE_BYTES || madvise(slot->memory + at, size, MADV_COLLAPSE) < 0)
            madvise(slot->memory + at, size, MADV_POPULATE_WRITE);
    }
    return NULL;
}

static void await_populator(struct mapped_slot *slot)
{
    if (slot->has_populator)
        pthread_join(slot->populator, NULL);
    slot->has_populator = false;
}

static void unmap(epochd_job *job, struct mapped_slot *slot)
{
    slot->populated_bytes = slot->bytes;
    await_populator(slot);
    if (slot->is_pinned)
        cuda_unpin(job->cuda, slot->memory);
    if (slot->memory)
        munmap(slot->memory, slot->bytes);
    *slot = (struct mapped_slot){0};
}

void slots_unmap_all(epochd_job *job)
{
    for (size_t i = 0; i < LIMIT_SLOTS_PER_WORKER; i++)
        unmap(job, &job->slots[i]);
}

static uint32_t unmapped_slots(const epochd_job *job)
{
    uint32_t bits = 0;
    for (size_t i = 0; i < LIMIT_SLOTS_PER_WORKER; i++)
        bits |= (uint32_t)!job->slots[i].memory << i;
    return bits;
}

/* If the daemon does not learn of it now, it does with the next request for a slot. */
static void release(epochd_job *job, struct mapped_slot *slot)
{
    unmap(job, slot);
    channel_send_oneway(job->client.channel, pb_Request_heartbeat_tag, pb_Heartbeat_fields,
                        &(pb_Heartbeat){.calls = job->total_checks,
                                        .has_unmapped_slots = true,
                                        .unmapped_slots = unmapped_slots(job)});
}

static struct mapped_slot *largest_slot(epochd_job *job, const struct mapped_slot *except)
{
    struct mapped_slot *largest = NULL;
    for (struct mapped_slot *slot = job->slots; slot < job->slots + LIMIT_SLOTS_PER_WORKER; slot++)
        if (slot != except && slot->bytes > (largest ? largest->bytes : 0))
            largest = slot;
    return largest;
}

void slots_release_unused(epochd_job *job)
{
    int64_t now_ms = clock_steady_ms();
    const struct mapped_slot *kept = largest_slot(job, NULL);
    if (!kept || job->saves_in_flight || overlap_is_under_way(job) ||
        now_ms - job->slots_checked_ms < CHECK_EVERY_MS)
        return;
    job->slots_checked_ms = now_ms;
    bool is_short = memory_limit_bytes_left(&kept->limit) < 0;
    bool has_spare = largest_slot(job, kept) != NULL;
    for (struct mapped_slot *slot = job->slots; slot < job->slots + LIMIT_SLOTS_PER_WORKER;
         slot++) {
        bool is_idle = slot != kept && now_ms - slot->acquired_ms >= SPARE_IDLE_MS;
        bool is_needed_elsewhere = is_short && (slot != kept || !has_spare);
        if (slot->memory && (is_idle || is_needed_elsewhere || slot->is_too_large))
            release(job, slot);
    }
}

/* Before any page of a new slot is made. */
static void check_memory_limit(epochd_job *job, struct mapped_slot *slot)
{
    memory_limit_find(&slot->limit);
    int64_t room = memory_limit_bytes_left(&slot->limit);
    slot->has_limit = room < INT64_MAX;
    slot->is_too_large = (largest_slot(job, slot) ? room / 2 : room) < (int64_t)slot->bytes;
}

/* Touching a mapping past the end of its file would kill the program. */
static bool file_has_bytes(int fd, uint64_t bytes)
{
    struct stat status;
    return fd >= 0 && fstat(fd, &status) == 0 && (uint64_t)status.st_size >= bytes;
}

static struct mapped_slot *acquire(epochd_job *job, uint64_t bytes, struct error *error)
{
    struct channel *channel = job->client.channel;
    channel_request(channel, pb_Request_acquire_slot_tag)->acquire_slot = (pb_AcquireSlot){
        .bytes = bytes, .has_unmapped_slots = true, .unmapped_slots = unmapped_slots(job)};
    if (!channel_call(channel, pb_Reply_slot_tag, error))
        return NULL;
    scoped_fd fd = scope_take_fd(&channel->transport.attached_fd);
    const pb_Slot *given = &channel->reply.slot;
    if (!given->has_index || given->index >= LIMIT_SLOTS_PER_WORKER)
        return NULL;

    /* A replacement is always larger, so this also catches one whose descriptor did not arrive. */
    struct mapped_slot *slot = &job->slots[given->index];
    if (fd >= 0 || slot->bytes != given->bytes)
        unmap(job, slot);
    if (file_has_bytes(fd, given->bytes) &&
        (slot->memory = mapping_open(fd, given->bytes, PROT_READ | PROT_WRITE))) {
        slot->bytes = given->bytes;
        /* A forked data loader would otherwise keep the memory alive after this worker is gone. */
        madvise(slot->memory, slot->bytes, MADV_DONTFORK);
        check_memory_limit(job, slot);
    }
    slot->acquired_ms = clock_steady_ms();
    return slot->bytes >= bytes ? slot : NULL;
}

static void release_oversized(epochd_job *job, struct mapped_slot *slot, struct error *error)
{
    if (!largest_slot(job, slot) && !job->warned_of_memory) {
        job->warned_of_memory = true;
        client_warn(&job->client,
                    "this worker's memory limit leaves no room for a copy of %ju bytes, so such "
                    "snapshots are written as files, which takes longer",
                    (uintmax_t)slot->bytes);
    }
    /* The daemon's mapping would keep the pages a little longer. It is not reading them. */
    madvise(slot->memory, slot->bytes, MADV_REMOVE);
    unmap(job, slot);
    /* Acquiring 0 bytes only tells the daemon of that. */
    acquire(job, 0, error);
}

struct mapped_slot *slots_acquire(epochd_job *job, uint64_t bytes, struct error *error)
{
    struct mapped_slot *slot = acquire(job, bytes, error);
    if (!slot)
        return NULL;
    if (slot->populated_bytes < slot->bytes)
        parallel_run(slot->bytes > HUGE_PAGE_BYTES ? parallel_cpus() : 1, populate_pages, slot);
    await_populator(slot);
    if (!slot->is_too_large)
        return slot;
    release_oversized(job, slot, error);
    return NULL;
}

bool slots_reserve(epochd_job *job, uint64_t bytes, struct error *error)
{
    struct error failure = {0};
    uint64_t wanted = bytes < UINT64_MAX / 2 ? bytes + HEADER_ALLOWANCE_BYTES : bytes;
    struct mapped_slot *slot = acquire(job, wanted, &failure);
    if (slot && slot->is_too_large && !slot->has_populator)
        release_oversized(job, slot, &failure);
    else if (slot && !slot->has_populator)
        slot->has_populator = parallel_start(&slot->populator, populate_pages, slot) == 0;
    else if (!slot && !failure.code)
        client_warn(&job->client,
                    "epochd has no %ju bytes of shared memory to give, so such snapshots are "
                    "written as files; see its snapshot-memory",
                    (uintmax_t)bytes);
    if (failure.code)
        *error = failure;
    return !failure.code;
}
