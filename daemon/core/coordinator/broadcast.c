#include "daemon/core/coordinator/broadcast.h"

#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/copies.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

enum {
    SENDS_PER_SOURCE = 2
};

void broadcast_begin(struct broadcast *broadcast, const struct core *core,
                     const struct attempt *attempt, const Pb__CommitRecord *commit)
{
    broadcast_clear(broadcast);
    for (size_t i = 0; i < commit->n_holdings; i++) {
        const Pb__Holding *holding = commit->holdings[i];
        if (holding_has(holding, CHIEF_PART) && !peer_is_down(core, holding->node))
            nodes_add(&broadcast->sources, holding->node);
    }
    for (uint32_t i = 0; i < attempt->member_count; i++) {
        const struct member *member = attempt->members[i];
        /* With no source in sight, the first member looks for one, as in the archive. */
        bool first = broadcast->sources.count == 0 && broadcast->holders.count == 0;
        if (!member->lost)
            numbers_add(first || nodes_contain(&broadcast->sources, member->node)
                            ? &broadcast->holders
                            : &broadcast->others,
                        i);
    }
}

void broadcast_clear(struct broadcast *broadcast)
{
    numbers_clear(&broadcast->holders);
    numbers_clear(&broadcast->others);
    nodes_clear(&broadcast->sources);
    *broadcast = (struct broadcast){0};
}

bool broadcast_next(struct broadcast *broadcast, size_t *member, uint64_t *source)
{
    if (broadcast->holders.count) {
        *member = broadcast->holders.items[--broadcast->holders.count];
        *source = 0;
        return true;
    }
    if (broadcast->next_other == broadcast->others.count ||
        broadcast->sends == SENDS_PER_SOURCE * broadcast->sources.count)
        return false;
    *member = broadcast->others.items[broadcast->next_other++];
    *source = broadcast->sources.items[broadcast->sends++ / SENDS_PER_SOURCE];
    return true;
}

void broadcast_add_source(struct broadcast *broadcast, uint64_t node)
{
    nodes_add(&broadcast->sources, node);
}
