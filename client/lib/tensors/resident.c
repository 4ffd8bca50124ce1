/* The wheel links this library with xxHash's archive, which has no code to choose at run time. */
#define XXH_DISPATCH_DISABLE_REPLACE

#include "client/lib/tensors/resident.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/checksum.h"
#include "common/clock.h"
#include "common/io.h"
#include "common/mapping.h"
#include "common/parallel.h"
#include "common/scope.h"
#include "proto/protocol.h"

struct resident {
    pid_t pid;
    const void *owner;
    pb_Resident place;

    /* The mutex guards these. */
    struct resident *next; /* while it is not released */
    uint8_t *mapping;
    uint64_t mapped_bytes;
    unsigned uses;
    bool is_released, is_closed;
    int64_t used_ms;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct resident *unreleased;

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

static void unlock_in_child(void)
{
    unreleased = NULL;
    unlock();
}

/* A child may join a job of its own. */
static void guard_forks(void)
{
    pthread_atfork(lock, unlock, unlock_in_child);
}

static void lock_safely(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, guard_forks);
    lock();
}

static void map(struct resident *resident, int fd)
{
    struct stat status;
    const pb_Resident *place = &resident->place;
    if (fstat(fd, &status) < 0 || place->offset > (uint64_t)status.st_size ||
        place->bytes > (uint64_t)status.st_size - place->offset)
        return;
    resident->mapped_bytes = slot_align((uint64_t)status.st_size);
    /* Before Linux 6.7, sealed memory can only be mapped privately. */
    resident->mapping = mapping_open(fd, resident->mapped_bytes, PROT_READ, MAP_PRIVATE);
    /* A forked data loader would otherwise keep the memory for the rest of the run. */
    if (resident->mapping)
        madvise(resident->mapping, resident->mapped_bytes, MADV_DONTFORK);
}

struct resident *resident_open(const void *owner, int fd, const pb_Resident *place)
{
    struct resident *resident = malloc(sizeof *resident);
    if (!resident)
        return NULL;
    *resident = (struct resident){getpid(), owner, *place, .used_ms = clock_steady_ms()};
    map(resident, fd);
    lock_safely();
    resident->next = unreleased;
    unreleased = resident;
    unlock();
    return resident;
}

bool resident_is_inherited(const struct resident *resident)
{
    return resident->pid != getpid();
}

static void free_what_is_unused(struct resident *resident)
{
    if (resident->uses || !resident->is_released)
        return;
    if (resident->mapping)
        munmap(resident->mapping, resident->mapped_bytes);
    resident->mapping = NULL;
    if (resident->is_closed)
        free(resident);
}

static void release(struct resident *resident)
{
    struct resident **link = &unreleased;
    while (*link && *link != resident)
        link = &(*link)->next;
    if (*link)
        *link = resident->next;
    resident->is_released = true;
    free_what_is_unused(resident);
}

void resident_close(struct resident *resident)
{
    if (!resident || resident_is_inherited(resident))
        return;
    lock();
    resident->is_closed = true;
    release(resident);
    unlock();
}

const uint8_t *resident_use(struct resident *resident, uint64_t *bytes)
{
    if (resident_is_inherited(resident))
        return NULL;
    lock();
    const uint8_t *mapping = resident->is_released ? NULL : resident->mapping;
    resident->uses += mapping != NULL;
    unlock();
    *bytes = resident->place.bytes;
    return mapping ? mapping + resident->place.offset : NULL;
}

void resident_end_use(struct resident *resident)
{
    if (resident_is_inherited(resident))
        return;
    lock();
    resident->uses--;
    resident->used_ms = clock_steady_ms();
    free_what_is_unused(resident);
    unlock();
}

void residents_release(const void *owner, int64_t idle_ms)
{
    lock_safely();
    for (struct resident *resident = unreleased, *next; resident; resident = next) {
        next = resident->next;
        if (resident->owner == owner && clock_steady_ms() - resident->used_ms >= idle_ms)
            release(resident);
    }
    unlock();
}

struct hashing {
    int fd;
    uint64_t bytes;
    checksum *sums; /* one that could not be read stays zero */
    atomic_uint_fast64_t taken;
};

static void *hash_blocks(void *argument)
{
    struct hashing *hashing = argument;
    scoped_memory uint8_t *buffer = malloc(BLOCK_BYTES);
    for (uint64_t at; buffer && (at = hashing->taken++ * BLOCK_BYTES) < hashing->bytes;) {
        size_t size = hashing->bytes - at < BLOCK_BYTES ? hashing->bytes - at : BLOCK_BYTES;
        if (io_read_all_at(hashing->fd, buffer, size, at))
            hashing->sums[at / BLOCK_BYTES] = checksum_of(buffer, size);
    }
    return NULL;
}

bool resident_matches_file(const struct resident *resident, const char *path)
{
    const pb_Resident *place = &resident->place;
    scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || (uint64_t)status.st_size != place->bytes)
        return false;
    size_t count = (place->bytes + BLOCK_BYTES - 1) / BLOCK_BYTES;
    scoped_memory checksum *sums = calloc(count + 1, sizeof *sums);
    if (!sums)
        return false;
    parallel_run(count > 1 ? parallel_cpus() : 1, hash_blocks,
                 &(struct hashing){fd, place->bytes, sums});
    checksum digest = checksum_of(sums, count * sizeof *sums);
    return place->digest.size == sizeof digest &&
           memcmp(place->digest.bytes, &digest, sizeof digest) == 0;
}
