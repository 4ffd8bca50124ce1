/* Any rank may reject a checkpoint for good. All ranks must then restore again. */
#pragma once

#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"

void rejections_add(struct attempt *attempt, uint64_t sender, const Pb__Rejection *message);
void rejections_advance(struct core *core, struct attempt *attempt);
