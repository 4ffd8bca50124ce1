/* Finds the first turn that no rank has taken, for a save that one of them proposes. */
#pragma once

#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"

void save_agreement_propose(struct core *core, struct attempt *attempt, uint64_t sender,
                            const Pb__Proposal *proposal);
void save_agreement_promise(struct core *core, struct attempt *attempt,
                            const Pb__RankPromise *promise);
void save_agreement_advance(struct core *core, struct attempt *attempt);
