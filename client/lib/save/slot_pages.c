#include "client/lib/save/slot_pages.h"

#include <pthread.h>
#include <sys/mman.h>

#include "client/lib/environment/memory_limit.h"
#include "client/lib/tensors/cuda.h"
#include "common/clock.h"
#include "common/mapping.h"
#include "common/parallel.h"
#include "proto/protocol.h"

/* Linux has had it since 5.14, and glibc since 2.35. */
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif
/* Linux has had it since 6.1, and glibc since 2.37. */
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

enum {
    /* Other ranks may be filling their slots under the same limit, so it is read this often. */
    RECHECK_BYTES = 4 * HUGE_PAGE_BYTES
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

static bool needs_pin(const struct mapped_slot *slot)
{
    return slot->wants_pin && !slot->pinner && !slot->pin_failure.code && !slot->is_too_large;
}

static void *populate_and_pin(void *argument)
{
    struct mapped_slot *slot = argument;
    populate_pages(slot);
    if (needs_pin(slot))
        slot->pinner = cuda_pin(slot->device, slot->memory, slot->bytes, &slot->pin_failure);
    return NULL;
}

static void await_populator(struct mapped_slot *slot)
{
    if (slot->has_populator)
        pthread_join(slot->populator, NULL);
    slot->has_populator = false;
}

void slot_pages_prepare(struct mapped_slot *slot)
{
    if (slot->has_populator)
        return;
    /* The driver pins only what can be written. */
    mprotect(slot->memory, slot->bytes, PROT_READ | PROT_WRITE);
    slot->has_populator = parallel_start(&slot->populator, populate_and_pin, slot) == 0;
}

void slot_pages_open(epochd_job *job, struct mapped_slot *slot)
{
    int64_t began_ns = clock_steady_ns();
    if (mprotect(slot->memory, slot->bytes, PROT_READ | PROT_WRITE) < 0)
        slot->is_too_large = true;
    if (slot->populated_bytes < slot->bytes)
        parallel_run(slot->bytes > HUGE_PAGE_BYTES ? parallel_cpus() : 1, populate_pages, slot);
    bool had_populator = slot->has_populator;
    await_populator(slot);
    slot->populator_wait_ns = had_populator ? clock_steady_ns() - began_ns : 0;
    if (slot->pin_failure.code && !job->warned_of_pin) {
        job->warned_of_pin = true;
        client_warn(&job->client,
                    "cannot pin %ju bytes, so snapshots from the GPU are slower, and do not "
                    "overlap: %s",
                    (uintmax_t)slot->bytes, slot->pin_failure.text);
    }
}

/* The daemon may not hash it for minutes, and a program that is about to crash may write anywhere.
 */
void slot_pages_close(struct mapped_slot *slot)
{
    if (needs_pin(slot))
        slot_pages_prepare(slot);
    else
        mprotect(slot->memory, slot->bytes, PROT_READ);
}

void slot_pages_unmap(struct mapped_slot *slot)
{
    slot->is_too_large = true;
    slot->populated_bytes = slot->bytes;
    await_populator(slot);
    cuda_unpin(slot->pinner, slot->memory);
    if (slot->memory)
        munmap(slot->memory, slot->bytes);
    *slot = (struct mapped_slot){0};
}
