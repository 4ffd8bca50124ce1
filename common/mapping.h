#pragma once

#include <stdint.h>

enum {
    HUGE_PAGE_BYTES = 2 * 1024 * 1024
};

/*
 * A mapping of whole pages, placed so that it can use huge ones. The caller unmaps it, and
 * may close `fd` at once. Returns NULL with errno set.
 */
void *mapping_open(int fd, uint64_t bytes, int protection, int sharing);

/*
 * Blocks while that range of a file is read into the page cache, in huge pages where the file
 * system has them. That is as quick as a direct read, which read() alone is not. Only a hint: no
 * error is reported, and none raises a signal.
 */
void mapping_load(int fd, uint64_t offset, uint64_t bytes);
