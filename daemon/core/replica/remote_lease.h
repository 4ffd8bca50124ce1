/* A hold on other nodes, so that a reader can still fetch a shard after the prune. */
#pragma once

#include "daemon/core/cluster/rpc.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

/* Asks each other holder that is up. Returns how many times `owner` will be called. */
size_t remote_leases_acquire(struct core *core, struct lease *lease,
                             const struct rpc_handler *owner);
void release_remote_leases(struct core *core, struct lease *lease);

/* The lender's side. */
void remote_lease_grant(struct core *core, struct rpc_caller rpc_caller, const struct job *job,
                        const Pb__LeaseRequest *given);
void remote_lease_end(struct core *core, uint64_t borrower, uint64_t id);
void remote_leases_lose_node(struct core *core, uint64_t borrower);
/* A node that is stopping forgets them, and its next patrol removes what they have kept. */
void remote_leases_free(struct core *core);
