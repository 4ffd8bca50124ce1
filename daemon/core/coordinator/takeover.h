/* Becoming a job's one writer: for a new launch, one that resumes, or an operator. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

/* `chief` is NULL for an operator. The session, which is on this node, gets an Answer. */
void takeover_begin(struct core *core, const struct job *job, uint64_t session,
                    const Pb__JoinRequest *chief);
void takeover_answered(struct core *core, uint64_t attempt, const Pb__YieldAnswer *answer);
void takeovers_lose_node(struct core *core, uint64_t node);
void takeovers_tick(struct core *core);
