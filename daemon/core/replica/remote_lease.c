#include "daemon/core/replica/remote_lease.h"

#include <stdlib.h>

#include "daemon/base/list.h"
#include "daemon/base/map.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/state/fanout.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

struct remote_lease {
    struct list in_core;
    uint64_t requester, id;
    struct lease *lease;
};

void remote_leases_acquire(struct core *core, struct lease *lease, struct fanout *fanout)
{
    lease->remote_id = core_new_id(core);
    Pb__LeaseRequest request =
        MESSAGE(lease_request, .id = lease->remote_id, .checkpoint = lease->commit->checkpoint);
    for (size_t i = 0; i < lease->commit->n_holdings; i++) {
        uint64_t node = lease->commit->holdings[i]->node;
        if (node == core->settings.node || peer_is_down(core, node))
            continue;
        nodes_add(&lease->remote_nodes, node);
        rpc_send(core, node, &lease->job, PEER(LEASE_REQUEST, lease_request, &request),
                 &(struct rpc_handler){.done = rpc_finish_fanout, .owner = fanout_add(fanout)});
    }
}

void remote_lease_grant(struct core *core, struct rpc_caller caller, const struct job *job,
                        const Pb__LeaseRequest *given)
{
    Pb__CommitRecord commit = MESSAGE(commit_record, .checkpoint = given->checkpoint, .reason = "");
    struct remote_lease *granted = memory_new(struct remote_lease);
    *granted = (struct remote_lease){
        .requester = caller.node, .id = given->id, .lease = lease_new(core, job, &commit)};
    list_append(&core->remote_leases, &granted->in_core);
    map_put_number(&core->remote_leases_by_id, granted->id, granted);
    rpc_finish(core, caller, NULL);
}

static void end(struct core *core, struct remote_lease *granted)
{
    list_remove(&granted->in_core);
    map_remove_number(&core->remote_leases_by_id, granted->id);
    lease_unref(core, granted->lease);
    free(granted);
}

void remote_lease_end(struct core *core, uint64_t requester, uint64_t id)
{
    struct remote_lease *granted = map_get_number(&core->remote_leases_by_id, id);
    if (granted && granted->requester == requester)
        end(core, granted);
}

void remote_leases_lose_node(struct core *core, uint64_t requester)
{
    list_each (struct remote_lease, granted, &core->remote_leases, in_core)
        if (granted->requester == requester)
            end(core, granted);
}

void remote_leases_free(struct core *core)
{
    list_each (struct remote_lease, granted, &core->remote_leases, in_core) {
        granted->lease->remove_on_release = false;
        end(core, granted);
    }
}
