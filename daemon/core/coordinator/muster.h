/* Who belongs to an attempt: joining it, leaving it, and keeping a second launch out of it. */
#pragma once

#include "daemon/core/coordinator/attempt.h"

/* Admits the chief to its new attempt. */
void muster_begin(struct core *core, struct attempt *attempt, const Pb__Enlist *chief);

/* For these two, `attempt` is NULL if it is over. They advance it, and so may free it. */
void muster_enlist(struct core *core, struct attempt *attempt, uint64_t sender,
                   const struct job *job, const Pb__Enlist *enlist);
void muster_yield(struct core *core, struct attempt *attempt, uint64_t sender,
                  const struct job *job, const Pb__Peer *message);

void muster_set_presence(struct core *core, struct attempt *attempt, const Pb__Presence *presence);
void muster_tick(struct core *core, struct attempt *attempt);
