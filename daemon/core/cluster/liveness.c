#include "daemon/core/cluster/liveness.h"

#include <syslog.h>

#include "daemon/base/nodes.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/state/state.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"

enum {
    /* A node that is up answers sooner than this. */
    SUSPICION_MS = 2 * TICK_MS,
    PROBES_AT_ONCE = 64,
};

static void probe(struct core *core, struct peer *peer)
{
    if (peer->probing || core->winding_down || peer->record->mode == PB__NODE_MODE__GONE)
        return;
    peer->probing = true;
    peer->probed_ms = core->now.steady_ms;
    rpc_send(core, peer->record->node, NULL, PEER(PROBE, probe, EMPTY_MESSAGE), NULL);
}

void liveness_track(struct core *core, uint64_t node)
{
    struct peer *peer = membership_find(core->membership, node);
    if (peer && !peer->heard && !peer->down)
        probe(core, peer);
}

void liveness_probe_lost(struct core *core)
{
    for (size_t i = 0; i < core->membership->count; i++)
        if (core->membership->ring[i]->down)
            probe(core, core->membership->ring[i]);
}

void liveness_note_message(struct core *core, uint64_t node)
{
    struct peer *peer = membership_find(core->membership, node);
    if (!peer)
        return;
    if (peer->down) {
        emit_log(core, LOG_NOTICE, NULL, "node %s is back", peer->record->name);
        nodes_add(&core->due.changed_nodes, node);
    }
    peer->heard = true;
    peer->down = peer->probing = false;
}

void liveness_note_loss(struct core *core, uint64_t node, int64_t silent_ms)
{
    struct peer *peer = membership_find(core->membership, node);
    if (!peer)
        return;
    /* A link that was open may have just been reset, so the first probe comes soon. */
    int64_t delay_ms = peer->down ? core->settings.failure_timeout_ms : TICK_MS;
    if (!peer->down) {
        emit_log(core, LOG_WARNING, NULL, "node %s is out of reach", peer->record->name);
        peer->down_since_ms = core->now.steady_ms - silent_ms;
    }
    peer->down = true;
    peer->probing = false;
    peer->probe_at_ms = core->now.steady_ms + delay_ms;
}

/* Many may have been switched off together, and each takes a time-out to find. */
static void probe_next_on_ring(struct core *core)
{
    const struct membership *membership = core->membership;
    const struct peer *self = membership_find(membership, core->settings.node);
    size_t probes = 0;
    for (size_t step = 1; self && step < membership->count && probes < PROBES_AT_ONCE; step++) {
        struct peer *peer = membership->ring[(self->place_on_ring + step) % membership->count];
        if (peer->down || peer->record->mode == PB__NODE_MODE__GONE)
            continue;
        probes++;
        if (!peer->heard)
            probe(core, peer);
    }
}

void liveness_tick(struct core *core)
{
    bool suspects_any = false;
    for (size_t i = 0; i < core->membership->count; i++) {
        struct peer *peer = core->membership->ring[i];
        suspects_any |=
            peer->probing && !peer->down && core->now.steady_ms - peer->probed_ms >= SUSPICION_MS;
        if (peer->down && core->now.steady_ms >= peer->probe_at_ms)
            probe(core, peer);
    }
    if (suspects_any)
        probe_next_on_ring(core);
}
