/* Bytes of one of a part's files, and where in memory they go. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    /* That are asked for at once, so that small files do not take a round trip each. */
    RANGES_PER_BATCH = 64
};

struct range {
    size_t file; /* its place in the manifest */
    uint64_t offset;
    size_t size; /* from 1 to BLOCK_BYTES */
    uint8_t *buffer;
    bool has_guess; /* the buffer has bytes of an older copy, of which some may be right */
};
