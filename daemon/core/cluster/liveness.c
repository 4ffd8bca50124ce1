#include "daemon/core/cluster/liveness.h"

#include <syslog.h>

#include "daemon/core/cluster/rpc.h"
#include "daemon/core/state/state.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"

static void probe(struct core *core, struct peer *peer)
{
    if (peer->probing || core->stopping || peer->record->mode == PB__NODE_MODE__GONE)
        return;
    peer->probing = true;
    rpc_send(core, peer->record->node, NULL, PEER(PROBE, probe, EMPTY_MESSAGE), NULL);
}

void liveness_track(struct core *core, uint64_t node)
{
    struct peer *peer = membership_find(core->membership, node);
    if (peer && !peer->heard && !peer->down)
        probe(core, peer);
}

void liveness_note_message(struct core *core, uint64_t node)
{
    struct peer *peer = membership_find(core->membership, node);
    if (!peer)
        return;
    if (peer->down) {
        emit_log(core, LOG_NOTICE, NULL, "node %s is back", peer->record->name);
        core->due.reconcile_all = true;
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

void liveness_tick(struct core *core)
{
    for (size_t i = 0; i < core->membership->count; i++) {
        struct peer *peer = core->membership->ring[i];
        if (peer->down && core->now.steady_ms >= peer->probe_at_ms)
            probe(core, peer);
    }
}
