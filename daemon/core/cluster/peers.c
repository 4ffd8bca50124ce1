#include "daemon/core/cluster/peers.h"

#include <sys/param.h>

#include "daemon/core/state/state.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"

const char *peer_name(const struct core *core, uint64_t node)
{
    const struct peer *peer = membership_find(core->membership, node);
    if (node == core->settings.node)
        return core->settings.node_name;
    return peer ? peer->record->name : "(unknown)";
}

Pb__NodeMode peer_mode(const struct core *core, uint64_t node)
{
    const struct peer *peer = membership_find(core->membership, node);
    return peer ? peer->record->mode : PB__NODE_MODE__ACTIVE;
}

bool peer_is_gone(const struct core *core, uint64_t node)
{
    return peer_mode(core, node) == PB__NODE_MODE__GONE;
}

bool peer_is_down(const struct core *core, uint64_t node)
{
    const struct peer *peer = membership_find(core->membership, node);
    return peer && (peer->down || peer->record->mode == PB__NODE_MODE__GONE);
}

bool peer_is_lost(const struct core *core, uint64_t node)
{
    const struct peer *peer = membership_find(core->membership, node);
    return peer_is_down(core, node) &&
           (peer->record->mode == PB__NODE_MODE__GONE ||
            core->now.steady_ms - peer->down_since_ms >= core->settings.tuning.repair_after_ms);
}

const struct peer *peer_find_last_down(const struct core *core)
{
    const struct peer *last = NULL;
    for (size_t i = 0; i < core->membership->count; i++) {
        const struct peer *peer = core->membership->ring[i];
        if (peer->down && peer->record->mode == PB__NODE_MODE__ACTIVE &&
            (!last || peer->down_since_ms > last->down_since_ms))
            last = peer;
    }
    return last;
}

int64_t peer_last_seen_ms(const struct core *core, uint64_t node, int64_t since_ms)
{
    if (node == core->settings.node)
        return since_ms < core->started.unix_ms ? MAX(since_ms, core->settings.last_alive_ms) : 0;
    const struct peer *peer = membership_find(core->membership, node);
    int64_t ms = peer && peer->heard && peer->down ? core_to_unix_ms(core, peer->down_since_ms) : 0;
    return ms >= since_ms ? ms : 0;
}

bool peer_is_volatile(const struct core *core, uint64_t node)
{
    const struct peer *peer = membership_find(core->membership, node);
    return peer && peer->record->is_volatile;
}

bool peer_takes_copies(const struct peer *peer)
{
    return peer->record->mode == PB__NODE_MODE__ACTIVE && !peer->down && !peer->record->is_apart;
}

size_t peers_count_eligible(const struct core *core)
{
    size_t count = 0;
    for (size_t i = 0; i < core->membership->count; i++)
        count += peer_takes_copies(core->membership->ring[i]);
    return count;
}

bool peer_is_slow(const struct core *core, const struct peer *peer)
{
    return core->now.steady_ms < peer->slow_until_ms;
}
