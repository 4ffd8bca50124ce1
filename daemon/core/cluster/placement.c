#include "daemon/core/cluster/placement.h"

#include <string.h>

#include "proto/scope.h"

static bool shares_domain(const struct core *core, const struct peer *peer,
                          const struct nodes *holders)
{
    for (size_t i = 0; i < holders->count && *peer->record->domain; i++) {
        const struct peer *holder = roster_find(core, holders->items[i]);
        if (holder && strcmp(holder->record->domain, peer->record->domain) == 0)
            return true;
    }
    return false;
}

uint64_t placement_choose(const struct core *core, uint64_t origin, uint64_t turn,
                          const struct nodes *holders, const struct nodes *refusers)
{
    const struct roster *roster = core->roster;
    const struct peer *from = roster_find(core, origin);
    size_t start = from ? from->index : 0;

    SCOPED(nodes_clear) struct nodes apart = {0};
    SCOPED(nodes_clear) struct nodes near = {0};
    for (size_t step = 1; step <= roster->count; step++) {
        const struct peer *peer = roster->ring[(start + step) % roster->count];
        uint64_t node = peer->record->node;
        if (!roster_takes_copies(peer) || nodes_contain(holders, node) ||
            nodes_contain(refusers, node))
            continue;
        struct nodes *kind = shares_domain(core, peer, holders) ? &near : &apart;
        array_append(kind->items, kind->count, node);
    }
    const struct nodes *best = apart.count ? &apart : &near;
    return best->count ? best->items[turn % best->count] : 0;
}
