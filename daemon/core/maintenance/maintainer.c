#include "daemon/core/maintenance/maintainer.h"

#include "common/scope.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/liveness.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/state/state.h"
#include "daemon/model/excerpt.h"
#include "daemon/model/ledger.h"

static bool is_up(struct core *core, uint64_t node)
{
    liveness_track(core, node);
    return !peer_is_down(core, node);
}

/* With nobody up, whoever knows of the job can still see to the archive. */
static uint64_t first_up(struct core *core, uint64_t coordinator, const struct nodes *holders)
{
    if (coordinator && is_up(core, coordinator))
        return coordinator;
    for (size_t i = 0; i < holders->count; i++)
        if (is_up(core, holders->items[i]))
            return holders->items[i];
    return core->settings.node;
}

uint64_t maintainer_of(struct core *core, const struct ledger *ledger)
{
    SCOPED(nodes_clear) struct nodes holders = {0};
    ledger_add_holders(ledger, &holders);
    uint64_t maintainer = first_up(core, ledger->record->coordinator, &holders);
    for (size_t i = 0; maintainer == core->settings.node && i < holders.count; i++)
        liveness_track(core, holders.items[i]);
    return maintainer;
}

uint64_t maintainer_by_excerpt(struct core *core, const struct excerpt *excerpt)
{
    return first_up(core, excerpt->ledger.record->coordinator, &excerpt->first_holders);
}
