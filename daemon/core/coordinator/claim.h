/* Becoming a job's one writer: for a new launch, one that resumes, or an operator. */
#pragma once

#include "daemon/core/state.h"

/* `chief` is NULL for an operator. The session, which is on this node, gets an Answer. */
void claim_begin(struct core *core, const struct job *job, uint64_t session,
                 const Pb__Enlist *chief);
void claim_answered(struct core *core, uint64_t attempt, const Pb__YieldAnswer *answer);
bool claim_is_under_way(const struct core *core, const struct job *job);
void claims_lose_node(struct core *core, uint64_t node);
void claims_tick(struct core *core);
