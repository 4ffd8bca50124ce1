/* The calls that all ranks make together, and that give all the same answer. */
#pragma once

#include "daemon/core/coordinator/attempt.h"

void call_arrive(struct core *core, struct attempt *attempt, const Pb__Call *arrival);
void call_checked(struct core *core, struct attempt *attempt, uint64_t sender,
                  const Pb__Checked *checked);
void call_advance(struct core *core, struct attempt *attempt);
void call_tick(struct core *core, struct attempt *attempt);
/* Those that have made a call which still lacks a rank, or NULL. */
const struct roll *call_find_wait(const struct attempt *attempt, char **step);
/* The member's ranks must arrive again, and whatever was being checked starts over. */
void call_lose_member(struct core *core, struct attempt *attempt, size_t member);
/* Ends the call under way, if there is one, unless the catalog is already being changed for it. */
void call_fail(struct core *core, struct attempt *attempt, const struct error *error);
