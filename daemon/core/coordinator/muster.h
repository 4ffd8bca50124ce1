/* Who belongs to an attempt: joining it, coming back to it, and keeping a second launch out. */
#pragma once

#include "daemon/core/coordinator/attempt.h"

/* Admits the chief to its new attempt. */
void muster_begin(struct core *core, struct attempt *attempt, const Pb__Enlist *chief);

/* For these two, `attempt` is NULL if it is over. They advance it, and so may free it. */
void muster_enlist(struct core *core, struct attempt *attempt, uint64_t sender,
                   const struct job *job, const Pb__Enlist *enlist);
void muster_yield(struct core *core, struct attempt *attempt, uint64_t sender,
                  const struct job *job, const Pb__Peer *message);

/* Ends an attempt that is still forming. */
void muster_fail(struct core *core, struct attempt *attempt, const struct error *error);
void muster_tick(struct core *core, struct attempt *attempt);
