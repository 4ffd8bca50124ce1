#include "daemon/base/ids.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/memory.h"

void ids_add(struct ids *ids, uint64_t id)
{
    size_t place = 0;
    for (size_t beyond = ids->count; place < beyond;) {
        size_t middle = place + (beyond - place) / 2;
        if (ids->items[middle] < id)
            place = middle + 1;
        else
            beyond = middle;
    }
    if (place < ids->count && ids->items[place] == id)
        return;
    array_append(ids->items, ids->count, id);
    memmove(&ids->items[place + 1], &ids->items[place], (ids->count - 1 - place) * sizeof id);
    ids->items[place] = id;
}

void ids_clear(struct ids *ids)
{
    free(ids->items);
    *ids = (struct ids){0};
}
