/*
 * Tensors laid out as a safetensors file: the header's length in eight little-endian bytes, the
 * header in JSON, and the data with no gaps.
 */
#pragma once

#include <xxhash.h>

#include "client/lib/base/api.h"

enum {
    SAFETENSORS_LENGTH_BYTES = 8,
    /* What one thread takes at a time: well worth starting it for. */
    SAFETENSORS_PIECE_BYTES = 4 * 1024 * 1024,
};

struct extent {
    const void *data;
    uint64_t bytes;
    size_t tensor; /* its index among those that were planned */
};

/* All zeros is no file at all. */
struct safetensors_layout {
    struct extent *extents; /* the file is these, one after another; the tensors are not copied */
    size_t extent_count;
    uint64_t bytes;
};

/* The last header, which the next snapshot nearly always has too. */
struct safetensors_header {
    XXH128_hash_t description; /* of the names, types and shapes */
    char *text;                /* whoever has the header frees this */
    size_t size;
};

/* The layout borrows `header`, remade if it does not fit. Clear the layout even on failure. */
bool safetensors_plan(struct safetensors_layout *layout, const epochd_tensor *tensors, size_t count,
                      struct safetensors_header *header, struct error *error);
void safetensors_layout_clear(struct safetensors_layout *layout);
/* Moves the data of the first `count` tensors to `first`, which is otherwise a layout with none. */
bool safetensors_split(struct safetensors_layout *layout, size_t count,
                       struct safetensors_layout *first, struct error *error);

/* A hash of a few bytes from each extent, which a step of training is all but sure to change. */
uint64_t safetensors_sample(const struct safetensors_layout *layout);
/* Skips extents with no data. */
void safetensors_copy(const struct safetensors_layout *layout, uint8_t *to, unsigned threads);
/* Returns false with errno set. */
bool safetensors_write(const struct safetensors_layout *layout, int fd);
