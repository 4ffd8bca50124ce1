/*
 * Allocation that does not fail. A daemon that is out of memory aborts: it survives a crash at any
 * point anyway, and that path is tested, as a thousand others would not be.
 */
#pragma once

#include <stdint.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/scope.h"

#define NEVER_NULL __attribute__((returns_nonnull))

NEVER_NULL void *memory_zeroed(size_t count, size_t size);
NEVER_NULL void *memory_copy(const void *data, size_t size);
NEVER_NULL char *memory_copy_text(const char *text);
NEVER_NULL PRINTF_LIKE(1) char *memory_format(const char *format, ...);
/* Makes room for item number `count` in an array that has only ever grown through this call. */
NEVER_NULL void *memory_grow(void *items, size_t count, size_t size);
/* For what a library allocated. */
NEVER_NULL void *memory_require(void *allocated);

#define memory_new(type) ((type *)memory_zeroed(1, sizeof(type)))

/* `value` is evaluated after the array has moved. */
#define array_append(items, count, value)                                                          \
    do {                                                                                           \
        (items) = memory_grow(items, count, sizeof(__typeof__(*(items))));                         \
        (items)[count] = (value);                                                                  \
        (count)++;                                                                                 \
    } while (0)

/* Bytes that their holder owns. */
struct blob {
    uint8_t *data;
    size_t size;
};

struct names {
    char **items;
    size_t count;
};

void names_add(struct names *names, const char *name);
void names_clear(struct names *names);

struct numbers {
    uint32_t *items;
    size_t count;
};

void numbers_add(struct numbers *numbers, uint32_t number);
void numbers_sort(struct numbers *numbers);
bool numbers_sorted_contain(const uint32_t *items, size_t count, uint32_t number);
void numbers_clear(struct numbers *numbers);
