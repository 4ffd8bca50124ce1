#include "daemon/core/maintenance/maintainer.h"

#include "common/scope.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/liveness.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/state/state.h"
#include "daemon/model/ledger.h"

uint64_t maintainer_of(struct core *core, const struct ledger *ledger)
{
    SCOPED(nodes_clear) struct nodes candidates = {0};
    if (ledger->record->coordinator)
        nodes_add(&candidates, ledger->record->coordinator);
    ledger_add_holders(ledger, &candidates);
    size_t place = 0;
    for (; place < candidates.count; place++) {
        liveness_track(core, candidates.items[place]);
        if (!peer_is_down(core, candidates.items[place]))
            break;
    }
    /* With nobody in candidates, whoever knows of the job can still see to the archive. */
    if (place < candidates.count && candidates.items[place] != core->settings.node)
        return candidates.items[place];
    for (; place < candidates.count; place++)
        liveness_track(core, candidates.items[place]);
    return core->settings.node;
}
