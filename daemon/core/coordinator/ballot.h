/* Finds the first turn that no rank has taken, for a save that one of them wishes for. */
#pragma once

#include "daemon/core/coordinator/attempt.h"

void ballot_wish(struct core *core, struct attempt *attempt, uint64_t sender, const Pb__Wish *wish);
void ballot_promise(struct core *core, struct attempt *attempt, const Pb__RankPromise *promise);
void ballot_advance(struct core *core, struct attempt *attempt);
