/* A hold on other nodes, so that a reader can still fetch a shard after the prune. */
#pragma once

#include "daemon/core/cluster/errand.h"
#include "daemon/core/node/hold.h"

/* Asks each other holder that is up. Returns how many times `owner` will be called. */
size_t loans_ask(struct core *core, struct hold *hold, const struct errand_owner *owner);
void loans_repay(struct core *core, struct hold *hold);

/* The lender's side. */
void loan_grant(struct core *core, struct asker asker, const struct job *job,
                const Pb__Loan *given);
void loan_end(struct core *core, uint64_t borrower, uint64_t id);
void loans_lose_node(struct core *core, uint64_t borrower);
/* A node that is stopping forgets them, and its next patrol removes what they have kept. */
void loans_free(struct core *core);
