#include "daemon/core/cluster/announce.h"

#include "daemon/base/nodes.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

static void tell_those_up(struct core *core, const struct job *job, const struct nodes *nodes,
                          Pb__Peer *message)
{
    for (size_t i = 0; i < nodes->count; i++)
        if (!peer_is_down(core, nodes->items[i]))
            emit_to_peer(core, nodes->items[i], job, 0, message);
}

void announce_reconcile(struct core *core, const struct job *job, const struct nodes *nodes)
{
    tell_those_up(core, job, nodes, PEER(RECONCILE, reconcile, EMPTY_MESSAGE));
}

void announce_index(struct core *core, const struct job *job, const struct ledger *ledger,
                    struct nodes *others)
{
    Pb__JobIndex *index = ledger_index(ledger);
    ledger_add_holders(ledger, others);
    tell_those_up(core, job, others, PEER(INDEX, index, index));
    message_free(index);
}
