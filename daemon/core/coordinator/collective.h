/* The calls that all ranks make together, and that give all the same answer. */
#pragma once

#include "common/error.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"

void collective_arrive(struct core *core, struct attempt *attempt,
                       const Pb__CollectiveCall *arrival);
void collective_advance(struct core *core, struct attempt *attempt);
void collective_tick(struct core *core, struct attempt *attempt);
/* Those that have made a call which still lacks a rank, or NULL. */
const struct barrier *collective_find_wait(const struct attempt *attempt, char **step);
/* The member's ranks must arrive again, and whatever was being checked starts over. */
void collective_lose_member(struct core *core, struct attempt *attempt, size_t member);
/* Ends the call under way, if there is one, unless the catalog is already being changed for it. */
void collective_fail(struct core *core, struct attempt *attempt, const struct error *error);
