#include "daemon/model/holders.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/memory.h"
#include "daemon/model/message.h"

/* Where the node is, or would go. */
static size_t place_of(const struct holders *holders, uint64_t node)
{
    size_t first = 0;
    for (size_t beyond = holders->count; first < beyond;) {
        size_t middle = first + (beyond - first) / 2;
        if (holders->items[middle].node < node)
            first = middle + 1;
        else
            beyond = middle;
    }
    return first;
}

void holders_add(struct holders *holders, const Pb__CommitRecord *commit)
{
    for (size_t i = 0; i < commit->n_holdings; i++) {
        struct holder first = {commit->holdings[i]->node, 0};
        size_t place = place_of(holders, first.node);
        if (place == holders->count || holders->items[place].node != first.node) {
            array_append(holders->items, holders->count, first);
            memmove(&holders->items[place + 1], &holders->items[place],
                    (holders->count - 1 - place) * sizeof first);
            holders->items[place] = first;
        }
        holders->items[place].checkpoints++;
    }
}

void holders_remove(struct holders *holders, const Pb__CommitRecord *commit)
{
    bool has_emptied = false;
    for (size_t i = 0; i < commit->n_holdings; i++)
        has_emptied |=
            --holders->items[place_of(holders, commit->holdings[i]->node)].checkpoints == 0;
    if (!has_emptied)
        return;
    size_t kept = 0;
    for (size_t i = 0; i < holders->count; i++)
        if (holders->items[i].checkpoints)
            holders->items[kept++] = holders->items[i];
    holders->count = kept;
}

void holders_clear(struct holders *holders)
{
    free(holders->items);
    *holders = (struct holders){0};
}
