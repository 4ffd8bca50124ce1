/* Commits a save that all ranks have offered. */
#pragma once

#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"

void commit_vote(struct core *core, struct attempt *attempt, uint64_t sender, const Pb__Vote *vote);
void commit_advance(struct core *core, struct attempt *attempt);
