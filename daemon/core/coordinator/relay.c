#include "daemon/core/coordinator/relay.h"

#include "daemon/core/cluster/roster.h"
#include "daemon/core/copies.h"

enum {
    SENDS_PER_SOURCE = 2
};

void relay_begin(struct relay *relay, const struct core *core, const struct attempt *attempt,
                 const Pb__CommitRecord *commit)
{
    relay_clear(relay);
    for (size_t i = 0; i < commit->n_holdings; i++) {
        const Pb__Holding *holding = commit->holdings[i];
        if (holding_has(holding, CHIEF_PART) && !roster_is_down(core, holding->node))
            nodes_add(&relay->sources, holding->node);
    }
    for (uint32_t i = 0; i < attempt->member_count; i++) {
        const struct member *member = &attempt->members[i];
        /* With no source in sight, the first member looks for one, as in the archive. */
        bool first = relay->sources.count == 0 && relay->holders.count == 0;
        if (!member->lost)
            numbers_add(first || nodes_contain(&relay->sources, member->node) ? &relay->holders
                                                                              : &relay->others,
                        i);
    }
}

void relay_clear(struct relay *relay)
{
    numbers_clear(&relay->holders);
    numbers_clear(&relay->others);
    nodes_clear(&relay->sources);
    *relay = (struct relay){0};
}

bool relay_next(struct relay *relay, size_t *member, uint64_t *source)
{
    if (relay->holders.count) {
        *member = relay->holders.items[--relay->holders.count];
        *source = 0;
        return true;
    }
    if (relay->next_other == relay->others.count ||
        relay->sends == SENDS_PER_SOURCE * relay->sources.count)
        return false;
    *member = relay->others.items[relay->next_other++];
    *source = relay->sources.items[relay->sends++ / SENDS_PER_SOURCE];
    return true;
}

void relay_add_source(struct relay *relay, uint64_t node)
{
    nodes_add(&relay->sources, node);
}
