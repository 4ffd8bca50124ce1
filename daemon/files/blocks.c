#include "daemon/files/blocks.h"

#include <string.h>
#include <sys/mman.h>

#include "common/checksum.h"
#include "common/error.h"
#include "common/io.h"
#include "common/mapping.h"
#include "common/parallel.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/files/manifest.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "proto/protocol.h"

struct passing {
    const struct pass *pass;
    checksum *sums;
    uint64_t count;

    pthread_mutex_t mutex; /* guards the rest */
    uint64_t next;
    struct error error;
};

static bool take_block(struct passing *passing, struct block *block)
{
    const struct pass *pass = passing->pass;
    pthread_mutex_lock(&passing->mutex);
    bool taken = passing->next < passing->count && !passing->error.code;
    if (taken) {
        block->sum = &passing->sums[passing->next];
        block->offset = passing->next++ * BLOCK_BYTES;
        block->size =
            pass->bytes - block->offset < BLOCK_BYTES ? pass->bytes - block->offset : BLOCK_BYTES;
        taken = !pass->fetch || pass->fetch(pass->context, block, &passing->error);
    }
    pthread_mutex_unlock(&passing->mutex);
    return taken;
}

uint8_t *blocks_allocate_buffer(size_t bytes)
{
    bytes = slot_align(bytes);
    if (bytes < BLOCK_BYTES)
        return memory_require(aligned_alloc(SLOT_ALIGNMENT, bytes + SLOT_ALIGNMENT));
    /* The disk takes huge pages in fewer and larger requests. */
    uint8_t *buffer = memory_require(aligned_alloc(HUGE_PAGE_BYTES, bytes));
    madvise(buffer, bytes, MADV_HUGEPAGE);
    return buffer;
}

static void *work_on_blocks(void *argument)
{
    struct passing *passing = argument;
    const struct pass *pass = passing->pass;
    scoped_memory uint8_t *buffer =
        blocks_allocate_buffer(pass->bytes < pass->buffer_bytes ? pass->bytes : pass->buffer_bytes);
    struct block block = {.buffer = buffer};
    struct error error = {0};
    while (take_block(passing, &block) && pass->work(pass->context, &block, &error))
        pass->task->progress++;
    pthread_mutex_lock(&passing->mutex);
    if (error.code && !passing->error.code)
        passing->error = error;
    pthread_mutex_unlock(&passing->mutex);
    return NULL;
}

bool blocks_pass(const struct pass *pass, struct blob *sums, struct error *error)
{
    uint64_t count = blocks_count(pass->bytes);
    struct passing passing = {.pass = pass,
                              .sums = memory_zeroed(count, sizeof(checksum)),
                              .count = count,
                              .mutex = PTHREAD_MUTEX_INITIALIZER};
    *sums = (struct blob){(uint8_t *)passing.sums, count * sizeof(checksum)};
    parallel_run(count < pass->threads ? (unsigned)count : pass->threads, work_on_blocks, &passing);
    pass->task->progress++;
    if (passing.error.code)
        *error = passing.error;
    return !passing.error.code;
}

bool blocks_check(const struct pass *pass, const Pb__Entry *entry, struct error *error)
{
    struct blob sums;
    bool passed = blocks_pass(pass, &sums, error);
    scoped_memory uint8_t *found = sums.data;
    if (!passed)
        return false;
    if (entry->checksum.len == sums.size &&
        (!sums.size || memcmp(found, entry->checksum.data, sums.size) == 0))
        return true;
    return blocks_fail_check(pass->task, entry, error);
}

bool blocks_fail_check(const struct task *task, const Pb__Entry *entry, struct error *error)
{
    scoped_memory char *path = manifest_entry_path(entry);
    return fail(error, ERROR_LOST, "%s/%s has the wrong checksum",
                layout_part(task->part.number).text, path);
}

static void free_state(XXH3_state_t **state)
{
    XXH3_freeState(*state);
}

/* Not mmap: a file that its owner truncates would then kill the daemon. */
bool block_hash_file(const struct block *block, int fd)
{
    SCOPED(free_state) XXH3_state_t *state = memory_require(XXH3_createState());
    XXH3_128bits_reset(state);
    for (size_t done = 0; done < block->size; done += PART_CHUNK_BYTES) {
        size_t size = block->size - done < PART_CHUNK_BYTES ? block->size - done : PART_CHUNK_BYTES;
        if (!io_read_all_at(fd, block->buffer, size, block->offset + done))
            return false;
        XXH3_128bits_update(state, block->buffer, size);
    }
    *block->sum = checksum_canonical(XXH3_128bits_digest(state));
    return true;
}

bool block_write(const struct block *block, int fd, const uint8_t *data)
{
    return io_write_all_at(fd, data, slot_align(block->size), block->offset);
}
