/* A set of nodes, in the order in which they were added. */
#pragma once

#include <stdbool.h>

#include "daemon/base/map.h"

struct nodes {
    uint64_t *items;
    size_t count;
    struct map index; /* of a set that is too large to search */
};

bool nodes_contain(const struct nodes *nodes, uint64_t node);
void nodes_add(struct nodes *nodes, uint64_t node);
void nodes_clear(struct nodes *nodes);
