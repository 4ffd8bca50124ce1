/* Checksums of files and of memory, a chunk at a time. */
#pragma once

#include "daemon/core/checksum.h"
#include "daemon/core/task.h"

struct hasher {
    XXH3_state_t *state;
    uint8_t *buffer;   /* of PART_CHUNK_BYTES */
    struct task *task; /* whose progress is counted */
};

#define scoped_hasher SCOPED(hasher_clear) struct hasher

struct hasher hasher_make(struct task *task);
void hasher_clear(struct hasher *hasher);

void hasher_add(struct hasher *hasher, const void *data, size_t size);
/* Returns the checksum of what was added, and starts again. */
checksum hasher_finish(struct hasher *hasher);
/* As hasher_finish(), and fails with Lost if that is not the entry's checksum. */
bool hasher_check(struct hasher *hasher, const Pb__Entry *entry, struct error *error);
/* Returns false with errno set. */
bool hasher_add_file(struct hasher *hasher, int fd, uint64_t offset, uint64_t size);
