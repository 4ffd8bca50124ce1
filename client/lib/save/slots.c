/*
 * A slot is charged to the worker's cgroup, and the kernel cannot take its pages back. So a slot is
 * only filled while it fits under the limit, and a spare one only if it leaves as much again.
 * Without one, a snapshot is written as files, whose cache the kernel can take back.
 */
#include "client/lib/save/slots.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "client/lib/job/in_flight.h"
#include "client/lib/save/overlap.h"
#include "client/lib/save/slot_pages.h"
#include "client/lib/save/staging.h"
#include "client/lib/tensors/safetensors_read.h"
#include "common/mapping.h"
#include "common/scope.h"

enum {
    /* For the header of a reserved snapshot, whose size the program does not know. */
    HEADER_ALLOWANCE_BYTES = 4 * 1024 * 1024,
    /* A spare slot is for while the disk is behind, and goes once it has been unused this long. */
    SPARE_IDLE_MS = 5000,
    CHECK_EVERY_MS = 1000,
};

void slots_unmap_all(epochd_job *job)
{
    for (size_t i = 0; i < LIMIT_SLOTS_PER_WORKER; i++)
        slot_pages_unmap(&job->slots[i]);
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
    slot_pages_unmap(slot);
    job_send_heartbeat(
        job, (pb_Heartbeat){.has_unmapped_slots = true, .unmapped_slots = unmapped_slots(job)});
}

static struct mapped_slot *largest_slot(epochd_job *job, const struct mapped_slot *except)
{
    struct mapped_slot *largest = NULL;
    for (struct mapped_slot *slot = job->slots; slot < job->slots + LIMIT_SLOTS_PER_WORKER; slot++)
        if (slot != except && slot->bytes > (largest ? largest->bytes : 0))
            largest = slot;
    return largest;
}

static struct mapped_slot *largest_idle_slot(epochd_job *job, const struct mapped_slot *except)
{
    struct mapped_slot *largest = NULL;
    for (struct mapped_slot *slot = job->slots; slot < job->slots + LIMIT_SLOTS_PER_WORKER; slot++)
        if (slot != except && !in_flight_uses(job, slot) &&
            slot->bytes > (largest ? largest->bytes : 0))
            largest = slot;
    return largest;
}

void slots_release_unused(epochd_job *job)
{
    int64_t now_ms = clock_steady_ms();
    const struct mapped_slot *any = largest_slot(job, NULL);
    if (!any || now_ms - job->slots_checked_ms < CHECK_EVERY_MS)
        return;
    job->slots_checked_ms = now_ms;
    job->has_ample_memory = memory_limit_is_ample(&any->limit);
    const struct mapped_slot *kept = largest_idle_slot(job, NULL);
    if (!kept || in_flight_is_writing(job) || overlap_is_under_way(job))
        return;

    bool is_short = memory_limit_bytes_left(&kept->limit) < 0;
    bool has_spare = largest_idle_slot(job, kept) != NULL;
    for (struct mapped_slot *slot = job->slots; slot < job->slots + LIMIT_SLOTS_PER_WORKER;
         slot++) {
        /* Staging needs its spare ones again at each step and each flush. */
        bool is_idle =
            slot != kept && now_ms - slot->acquired_ms >= SPARE_IDLE_MS && !staging_is_wanted(job);
        bool is_needed_elsewhere = is_short && (slot != kept || !has_spare);
        if (slot->memory && !in_flight_uses(job, slot) &&
            (is_idle || is_needed_elsewhere || slot->is_too_large))
            release(job, slot);
    }
}

uint32_t slots_give_up(epochd_job *job, uint64_t commit_id)
{
    for (size_t i = 0; commit_id && i < LIMIT_SLOTS_PER_WORKER; i++) {
        if (job->slots[i].commit_id == commit_id && job->has_ample_memory) {
            slot_pages_unmap(&job->slots[i]);
            return 1U << i;
        }
    }
    return 0;
}

bool slots_hold(epochd_job *job, epochd_tensors **tensors, struct error *error)
{
    const struct mapped_slot *slot = job->last_slot;
    job->held_slots = 0;
    if (!slot || slot->main_bytes == 0)
        return true;
    /* A second mapping of the same pages, which outlasts whatever becomes of the slot. */
    void *mapping = mremap(slot->memory, 0, slot->main_bytes, MREMAP_MAYMOVE);
    if (mapping == MAP_FAILED)
        return true;
    mprotect(mapping, slot->main_bytes, PROT_READ);
    if (!(*tensors = safetensors_open_mapping(mapping, slot->main_bytes, error)))
        return false;
    job->held_slots = 1U << (slot - job->slots);
    return true;
}

/* Before any page of a new slot is made. */
static void check_memory_limit(epochd_job *job, struct mapped_slot *slot)
{
    memory_room_find(&slot->limit);
    int64_t room = memory_limit_bytes_left(&slot->limit);
    slot->has_limit = room < INT64_MAX;
    const struct mapped_slot *other = largest_slot(job, slot);
    uint64_t populated = other ? other->populated_bytes : 0;
    if (other && populated < other->bytes)
        room -= (int64_t)(other->bytes - populated);
    slot->is_too_large = (other ? room / 2 : room) < (int64_t)slot->bytes;
}

/* Touching a mapping past the end of its file would kill the program. */
static bool file_has_bytes(int fd, uint64_t bytes)
{
    struct stat status;
    return fd >= 0 && fstat(fd, &status) == 0 && (uint64_t)status.st_size >= bytes;
}

static struct mapped_slot *acquire(epochd_job *job, uint64_t bytes, uint32_t excluded,
                                   struct error *error)
{
    struct channel *channel = job->client.channel;
    excluded |= job->held_slots;
    channel_request(channel, pb_Request_acquire_slot_tag)->acquire_slot =
        (pb_AcquireSlot){.bytes = bytes,
                         .has_unmapped_slots = true,
                         .unmapped_slots = unmapped_slots(job),
                         .has_excluded_slots = excluded != 0,
                         .excluded_slots = excluded};
    if (!channel_call(channel, pb_Reply_slot_tag, error))
        return NULL;
    scoped_fd fd = scope_take_fd(&channel->transport.attached_fd);
    const pb_Slot *given = &channel->reply.slot;
    if (!given->has_index || given->index >= LIMIT_SLOTS_PER_WORKER)
        return NULL;

    /* A replacement is always larger, so this also catches one whose descriptor did not arrive. */
    struct mapped_slot *slot = &job->slots[given->index];
    if (fd >= 0 || slot->bytes != given->bytes)
        slot_pages_unmap(slot);
    if (file_has_bytes(fd, given->bytes) &&
        (slot->memory = mapping_open(fd, given->bytes, PROT_READ | PROT_WRITE, MAP_SHARED))) {
        slot->bytes = given->bytes;
        /* A forked data loader would otherwise keep the memory alive after this worker is gone. */
        madvise(slot->memory, slot->bytes, MADV_DONTFORK);
        check_memory_limit(job, slot);
    }
    slot->acquired_ms = clock_steady_ms();
    slot->ticket = slot->commit_id = slot->main_bytes = 0;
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
    slot_pages_unmap(slot);
    /* Acquiring 0 bytes only tells the daemon of that. */
    acquire(job, 0, 0, error);
}

struct mapped_slot *slots_acquire(epochd_job *job, uint64_t bytes, struct error *error)
{
    struct mapped_slot *slot = acquire(job, bytes, 0, error);
    if (!slot)
        return NULL;
    bool is_new = !slot->was_used;
    slot->was_used = true;
    slot_pages_open(job, slot);
    if (slot->is_too_large) {
        release_oversized(job, slot, error);
        return NULL;
    }
    if (is_new)
        job->has_ample_memory = memory_limit_is_ample(&slot->limit);
    return slot;
}

void slots_want_pin(struct mapped_slot *slot, int64_t device)
{
    if (slot->has_populator)
        return;
    slot->wants_pin = true;
    slot->device = device;
}

bool slots_reserve(epochd_job *job, unsigned count, uint64_t bytes, const int64_t *device,
                   struct error *error)
{
    struct error failure = {0};
    uint64_t wanted = bytes < UINT64_MAX / 2 ? bytes + HEADER_ALLOWANCE_BYTES : bytes;
    uint32_t reserved = 0;
    for (unsigned i = 0; i < count; i++) {
        struct mapped_slot *slot = acquire(job, wanted, reserved, &failure);
        if (!slot && !failure.code && !reserved)
            client_warn(&job->client,
                        "epochd has no %ju bytes of shared memory to give, so such snapshots are "
                        "written as files; see its snapshot-memory",
                        (uintmax_t)bytes);
        if (slot && slot->is_too_large && !slot->has_populator)
            release_oversized(job, slot, &failure);
        if (!slot || !slot->memory)
            break;
        if (device)
            slots_want_pin(slot, *device);
        slot_pages_prepare(slot);
        reserved |= 1U << (slot - job->slots);
    }
    if (failure.code)
        *error = failure;
    return !failure.code;
}
