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
