#include "daemon/core/replica/remote_lease.h"

#include <stdlib.h>

#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/membership.h"

struct loan {
    struct list in_core;
    uint64_t borrower, id;
    struct lease *lease;
};

size_t remote_leases_acquire(struct core *core, struct lease *lease,
                             const struct rpc_handler *owner)
{
    lease->loan = core_new_id(core);
    Pb__LeaseRequest loan =
        MESSAGE(lease_request, .id = lease->loan, .checkpoint = lease->commit->checkpoint);
    for (size_t i = 0; i < lease->commit->n_holdings; i++) {
        uint64_t node = lease->commit->holdings[i]->node;
        if (node == core->settings.node || membership_is_down(core, node))
            continue;
        nodes_add(&lease->lenders, node);
        rpc_send(core, node, &lease->job, PEER(LEASE_REQUEST, lease_request, &loan), owner);
    }
    return lease->lenders.count;
}

void release_remote_leases(struct core *core, struct lease *lease)
{
    for (size_t i = 0; i < lease->lenders.count; i++) {
        /* A lost link has ended the loan. A node that was forgotten may still have its link. */
        const struct peer *lender = membership_find(core, lease->lenders.items[i]);
        if (!lender || !lender->down)
            emit_to_peer(core, lease->lenders.items[i], &lease->job, 0,
                         PEER(LEASE_RELEASE, lease_release, lease->loan));
    }
    nodes_clear(&lease->lenders);
}

void remote_lease_grant(struct core *core, struct rpc_caller rpc_caller, const struct job *job,
                        const Pb__LeaseRequest *given)
{
    Pb__CommitRecord commit = MESSAGE(commit_record, .checkpoint = given->checkpoint, .reason = "");
    struct loan *loan = memory_new(struct loan);
    *loan = (struct loan){
        .borrower = rpc_caller.node, .id = given->id, .lease = lease_new(core, job, &commit)};
    list_append(&core->remote_leases, &loan->in_core);
    rpc_finish(core, rpc_caller, NULL);
}

static void end(struct core *core, struct loan *loan)
{
    list_remove(&loan->in_core);
    lease_unref(core, loan->lease);
    free(loan);
}

void remote_lease_end(struct core *core, uint64_t borrower, uint64_t id)
{
    list_each (struct loan, loan, &core->remote_leases, in_core)
        if (loan->borrower == borrower && loan->id == id)
            end(core, loan);
}

void remote_leases_lose_node(struct core *core, uint64_t borrower)
{
    list_each (struct loan, loan, &core->remote_leases, in_core)
        if (loan->borrower == borrower)
            end(core, loan);
}

void remote_leases_free(struct core *core)
{
    list_each (struct loan, loan, &core->remote_leases, in_core) {
        loan->lease->remove_on_release = false;
        end(core, loan);
    }
}
