#include "daemon/store/hash.h"

#include "proto/io.h"

enum {
    /* Small enough to be hashed from the cache that it was read into. */
    BUFFER_BYTES = 256 * 1024
};

struct hasher hasher_make(struct task *task)
{
    struct hasher hasher = {.state = memory_require(XXH3_createState()),
                            .buffer = memory_require(malloc(BUFFER_BYTES)),
                            .task = task};
    XXH3_128bits_reset(hasher.state);
    return hasher;
}

void hasher_clear(struct hasher *hasher)
{
    XXH3_freeState(hasher->state);
    free(hasher->buffer);
}

void hasher_add(struct hasher *hasher, const void *data, size_t size)
{
    XXH3_128bits_update(hasher->state, data, size);
    hasher->task->progress++;
}

checksum hasher_finish(struct hasher *hasher)
{
    checksum sum = checksum_canonical(XXH3_128bits_digest(hasher->state));
    XXH3_128bits_reset(hasher->state);
    hasher->task->progress++;
    return sum;
}

/* Not mmap: a file that its owner truncates would then kill the daemon. */
bool hasher_add_file(struct hasher *hasher, int fd, uint64_t offset, uint64_t size)
{
    for (uint64_t done = 0; done < size; done += BUFFER_BYTES) {
        size_t count = size - done < BUFFER_BYTES ? size - done : BUFFER_BYTES;
        if (!io_read_all_at(fd, hasher->buffer, count, offset + done))
            return false;
        hasher_add(hasher, hasher->buffer, count);
    }
    return true;
}
