/* Which parts of a checkpoint each node of an attempt checks in a restore. */
#pragma once

#include "daemon/base/memory.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"

/*
 * Gives a list of parts for each member: those that its ranks want, which `wanted` has for the
 * first `wanted_count`. With `all`, the parts that no rank wants are added, so that a smaller world
 * does not take a checkpoint for whole that is not.
 */
struct numbers *restore_plan_make(const struct core *core, const struct attempt *attempt,
                                  const Pb__CommitRecord *commit, const struct numbers *wanted,
                                  size_t wanted_count, bool all);
/* Accepts NULL. */
void restore_plan_free(struct numbers *plan, size_t member_count);
