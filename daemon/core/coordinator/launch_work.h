/* When a launch began to train, from what, and how far it has come. For operators. */
#pragma once

#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"

/* A new attempt of a launch that has run before goes on from what the record has. */
void launch_work_recall(struct attempt *attempt);
/* The ranks have joined, and restored if they had to. `restored` may be NULL. */
void launch_work_begin(const struct core *core, struct attempt *attempt,
                       const Pb__Checkpoint *restored);
void launch_work_note_steps(struct attempt *attempt, uint32_t rank, uint64_t steps);
/* It borrows from `work`. */
Pb__Work launch_work_describe(struct launch_work *work);
