/* A set of 64-bit numbers, in rising order. All zeros is an empty one. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct ids {
    uint64_t *items;
    size_t count;
};

/* Quick if it is among the highest. */
void ids_add(struct ids *ids, uint64_t id);
void ids_clear(struct ids *ids);
