/* A set of small numbers, such as ranks, that knows its size. */
#pragma once

#include <assert.h>

#include "daemon/base/memory.h"

struct bitset {
    uint8_t *bits;
    size_t capacity, count;
};

static inline struct bitset bitset_make(size_t capacity)
{
    return (struct bitset){.bits = memory_zeroed((capacity + 7) / 8, 1), .capacity = capacity};
}

static inline void bitset_clear(struct bitset *set)
{
    free(set->bits);
    *set = (struct bitset){0};
}

static inline bool bitset_has(const struct bitset *set, size_t number)
{
    return number < set->capacity && set->bits[number / 8] & (1U << number % 8);
}

/* Returns whether the number is new to the set. */
static inline bool bitset_add(struct bitset *set, size_t number)
{
    assert(number < set->capacity);
    if (bitset_has(set, number))
        return false;
    set->bits[number / 8] |= (uint8_t)(1U << number % 8);
    set->count++;
    return true;
}

static inline void bitset_remove(struct bitset *set, size_t number)
{
    set->count -= bitset_has(set, number);
    set->bits[number / 8] &= (uint8_t) ~(1U << number % 8);
}

static inline bool bitset_is_full(const struct bitset *set)
{
    return set->count == set->capacity;
}
