/* From a save that all ranks have offered to its commit. */
#pragma once

#include "daemon/core/coordinator/attempt.h"

void writing_vote(struct core *core, struct attempt *attempt, uint64_t sender,
                  const Pb__Vote *vote);
void writing_advance(struct core *core, struct attempt *attempt);
