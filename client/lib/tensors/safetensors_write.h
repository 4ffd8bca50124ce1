/*
 * Tensors laid out as a safetensors file: the header's length in eight little-endian bytes, the
 * header in JSON, and the data with no gaps.
 */
#pragma once

#include <xxhash.h>

#include "client/lib/base/api.h"

enum {
    IMAGE_LENGTH_BYTES = 8,
    /* What one thread takes at a time: well worth starting it for. */
    IMAGE_PIECE_BYTES = 4 * 1024 * 1024,
};

struct extent {
    const void *data;
    uint64_t bytes;
};

/* All zeros is no file at all. */
struct image {
    struct extent *extents; /* the file is these, one after another; the tensors are not copied */
    size_t extent_count;
    uint64_t bytes;
};

/* The last header, which the next snapshot nearly always has too. */
struct header {
    XXH128_hash_t description; /* of the names, types and shapes */
    char *text;
    size_t size;
};

/* The image borrows `header`, remade if it does not fit. Clear the image even on failure. */
bool image_plan(struct image *image, const epochd_tensor *tensors, size_t count,
                struct header *header, struct error *error);
void image_clear(struct image *image);

/* A hash of a few bytes from each extent, which a step of training is all but sure to change. */
uint64_t image_sample(const struct image *image);
/* Passes over extents with no data. */
void image_copy(const struct image *image, uint8_t *to, unsigned threads);
/* Returns false with errno set. */
bool image_write(const struct image *image, int fd);
