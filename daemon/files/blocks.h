/* A file has a checksum for each block, so that several threads can go through it at once. */
#pragma once

#include "common/checksum.h"
#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

enum {
    /* Small enough to be hashed from the cache that it was read into. */
    PART_CHUNK_BYTES = 256 * 1024
};

struct block {
    uint64_t offset;
    size_t size;
    uint8_t *buffer; /* the thread's own, aligned for O_DIRECT */
    checksum *sum;   /* for `work` to set */
};

typedef bool block_step(void *context, const struct block *block, struct error *error);

struct pass {
    struct task *task; /* whose progress is counted */
    uint64_t bytes;
    unsigned threads;
    size_t buffer_bytes;
    block_step *fetch; /* for one block at a time, in order; may be NULL */
    block_step *work;
    void *context;
};

/* Gives the checksums, one after another, which the caller frees even on failure. */
bool blocks_pass(const struct pass *pass, struct blob *sums, struct error *error);
/* The same, and fails with Lost if they are not the entry's. */
bool blocks_check(const struct pass *pass, const Pb__Entry *entry, struct error *error);
/* That failure, for a caller that compares them itself. */
bool blocks_fail_check(const struct task *task, const Pb__Entry *entry, struct error *error);
/* Aligned for O_DIRECT, and of at most BLOCK_BYTES. The caller frees it. */
uint8_t *blocks_allocate_buffer(size_t bytes);

/* Sets the block's checksum, reading through a buffer of PART_CHUNK_BYTES. Sets errno. */
bool block_hash_file(const struct block *block, int fd);
/* For a file that is open with O_DIRECT where it can be, and is cut to its size afterwards. */
bool block_write(const struct block *block, int fd, const uint8_t *data);
