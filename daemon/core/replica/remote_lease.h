/* A lease on other nodes, so that a reader can still fetch a shard after the prune. */
#pragma once

#include "daemon/core/cluster/rpc.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/state/fanout.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

/* Asks each other holder that is up, and adds each request to the fan-out. */
void remote_leases_acquire(struct core *core, struct lease *lease, struct fanout *fanout);

/* The peer's side. */
void remote_lease_grant(struct core *core, struct rpc_caller caller, const struct job *job,
                        const Pb__LeaseRequest *given);
void remote_lease_end(struct core *core, uint64_t requester, uint64_t id);
void remote_leases_lose_node(struct core *core, uint64_t requester);
/* A node that is stopping forgets them, and its next reconcile removes what they have kept. */
void remote_leases_free(struct core *core);
