/* Finds the first turn that no rank has taken, for a save that one of them proposals for. */
#pragma once

#include "daemon/core/coordinator/attempt.h"

void ballot_proposal(struct core *core, struct attempt *attempt, uint64_t sender,
                     const Pb__Proposal *proposal);
void ballot_promise(struct core *core, struct attempt *attempt, const Pb__RankPromise *promise);
void ballot_advance(struct core *core, struct attempt *attempt);
