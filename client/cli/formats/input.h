/* Another tool's file, read piece by piece. Any offset or size may be asked for. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/scope.h"

#define scoped_input SCOPED(input_close) struct input

struct input {
    int fd;
    uint64_t size;
};

/* What is not a readable file has no bytes, and a negative descriptor. */
struct input input_open(const char *directory, const char *name);
void input_close(struct input *input);

/* False unless all of it lies in the file. */
bool input_read(const struct input *input, uint64_t offset, void *to, size_t size);
/* The same, up to LIMIT_INSPECTED_BYTES and followed by a NUL. The caller frees it. */
void *input_load(const struct input *input, uint64_t offset, uint64_t size);
bool input_has_magic(const struct input *input, uint64_t offset, const char *magic);
/* Of up to eight bytes, little-endian. What cannot be read is 0. */
uint64_t input_number(const struct input *input, uint64_t offset, size_t size);
/* The same from memory. */
uint64_t input_decode(const uint8_t *bytes, size_t size);
