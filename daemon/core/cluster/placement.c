#include "daemon/core/cluster/placement.h"

#include <limits.h>
#include <string.h>

#include "common/checksum.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/durability.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/state/state.h"
#include "daemon/model/membership.h"

enum {
    /* Jobs start at different ones, to share the load. With few, distant nodes may come and go. */
    FIRST_TURNS = 16,
    /* Less goes to a few nodes: to ask one for each part would cost more than they could share. */
    SMALL_BYTES = 1024 * 1024,
    TURNS_WHEN_SMALL = 2,
};

static bool shares_domain(const struct core *core, const struct peer *peer,
                          const struct nodes *holders)
{
    for (size_t i = 0; i < holders->count && *peer->record->domain; i++) {
        const struct peer *holder = membership_find(core->membership, holders->items[i]);
        /* A copy in memory keeps no disk of its domain from getting one. */
        if (holder && (!holder->record->is_volatile || peer->record->is_volatile) &&
            strcmp(holder->record->domain, peer->record->domain) == 0)
            return true;
    }
    return false;
}

uint64_t placement_choose(const struct core *core, uint64_t origin, uint64_t turn,
                          const struct nodes *holders, const struct nodes *refusers)
{
    const struct membership *membership = core->membership;
    const struct peer *from = membership_find(core->membership, origin);
    size_t start = from ? from->place_on_ring : 0;

    scoped_memory uint64_t *best = memory_zeroed(membership->count, sizeof *best);
    size_t count = 0;
    unsigned least_drawback = UINT_MAX;
    for (size_t step = 1; step <= membership->count; step++) {
        const struct peer *peer = membership->ring[(start + step) % membership->count];
        uint64_t node = peer->record->node;
        if (!peer_takes_copies(peer) || nodes_contain(holders, node) ||
            nodes_contain(refusers, node))
            continue;
        unsigned drawback = 4U * !!peer->record->is_volatile + 2U * peer_is_slow(core, peer) +
                            shares_domain(core, peer, holders);
        if (drawback < least_drawback) {
            least_drawback = drawback;
            count = 0;
        }
        if (drawback == least_drawback)
            best[count++] = node;
    }
    return count ? best[turn % count] : 0;
}

uint64_t placement_turn(const struct job *job, size_t index, uint64_t bytes)
{
    uint64_t first = XXH3_64bits(job->name, strlen(job->name)) % FIRST_TURNS;
    return first + (bytes < SMALL_BYTES ? index % TURNS_WHEN_SMALL : index);
}

uint64_t placement_next(const struct core *core, uint64_t turn, uint32_t wanted,
                        const struct nodes *holders, const struct nodes *refusers)
{
    if (durability_count(core, holders) >= wanted)
        return 0;
    uint64_t node = placement_choose(core, core->settings.node, turn, holders, refusers);
    return holders->count < wanted || !peer_is_volatile(core, node) ? node : 0;
}
