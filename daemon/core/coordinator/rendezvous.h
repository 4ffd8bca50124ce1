/* Who belongs to an attempt: joining it, coming back to it, and keeping a second launch out. */
#pragma once

#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

/* Admits the chief to its new attempt. */
void rendezvous_begin(struct core *core, struct attempt *attempt, const Pb__JoinRequest *chief);

/* For these two, `attempt` is NULL if it is over. They advance it, and so may free it. */
void rendezvous_join_request(struct core *core, struct attempt *attempt, uint64_t sender,
                             const struct job *job, const Pb__JoinRequest *join_request);
void rendezvous_yield(struct core *core, struct attempt *attempt, uint64_t sender,
                      const struct job *job, const Pb__Peer *message);

void rendezvous_tick(struct core *core, struct attempt *attempt);
