#include "daemon/store/hash.h"

#include <string.h>

#include "daemon/store/part.h"
#include "proto/io.h"

struct hasher hasher_make(struct task *task)
{
    struct hasher hasher = {.state = memory_require(XXH3_createState()),
                            .buffer = memory_require(malloc(PART_CHUNK_BYTES)),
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

bool hasher_check(struct hasher *hasher, const Pb__Entry *entry, struct error *error)
{
    checksum sum = hasher_finish(hasher);
    if (entry->checksum.len == sizeof sum && memcmp(&sum, entry->checksum.data, sizeof sum) == 0)
        return true;
    scoped_memory char *path = part_entry_path(entry);
    return fail(error, ERROR_LOST, "%s/%s has the wrong checksum",
                layout_part(hasher->task->part.number).text, path);
}

bool hasher_add_file(struct hasher *hasher, int fd, uint64_t offset, uint64_t size)
{
    for (uint64_t done = 0; done < size; done += PART_CHUNK_BYTES) {
        size_t count = size - done < PART_CHUNK_BYTES ? size - done : PART_CHUNK_BYTES;
        if (!io_read_all_at(fd, hasher->buffer, count, offset + done))
            return false;
        hasher_add(hasher, hasher->buffer, count);
    }
    return true;
}
