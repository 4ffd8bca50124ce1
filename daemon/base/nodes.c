#include "daemon/base/nodes.h"

#include <stdlib.h>

#include "daemon/base/memory.h"

/* Most sets are the two or three holders of a part. */
enum {
    MOST_SEARCHED = 32
};

bool nodes_contain(const struct nodes *nodes, uint64_t node)
{
    if (nodes->count > MOST_SEARCHED)
        return map_get_number(&nodes->index, node) != NULL;
    for (size_t i = 0; i < nodes->count; i++)
        if (nodes->items[i] == node)
            return true;
    return false;
}

void nodes_add(struct nodes *nodes, uint64_t node)
{
    static bool present = true;
    if (nodes_contain(nodes, node))
        return;
    for (size_t i = 0; nodes->count == MOST_SEARCHED && i < nodes->count; i++)
        map_put_number(&nodes->index, nodes->items[i], &present);
    if (nodes->count >= MOST_SEARCHED)
        map_put_number(&nodes->index, node, &present);
    array_append(nodes->items, nodes->count, node);
}

void nodes_clear(struct nodes *nodes)
{
    map_clear(&nodes->index);
    free(nodes->items);
    *nodes = (struct nodes){0};
}
