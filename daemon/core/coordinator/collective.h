/* The calls that all ranks make together, and that give all the same answer. */
#pragma once

#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"

enum call_state {
    CALL_COLLECTING,
    CALL_READING, /* copies may have moved, and the attempt may have been superseded */
    CALL_CHECKING,
    CALL_DECIDED, /* waits for its turn to change the catalog */
    CALL_RECORDING,
};

struct call {
    Pb__CollectiveCall__WhatCase kind;
    enum call_state state;
    struct barrier ranks;
    struct error veto;       /* the first rank's that brought a failure along */
    struct restore *restore; /* NULL for the other kinds */
    uint32_t stage;          /* that a finish ends */
};

void call_arrive(struct core *core, struct attempt *attempt, const Pb__CollectiveCall *arrival);
void call_checked(struct core *core, struct attempt *attempt, uint64_t sender,
                  const Pb__RestoreCheckResult *checked);
void call_advance(struct core *core, struct attempt *attempt);
void call_tick(struct core *core, struct attempt *attempt);
/* Those that have made a call which still lacks a rank, or NULL. */
const struct barrier *call_find_wait(const struct attempt *attempt, char **step);
/* The member's ranks must arrive again, and whatever was being checked starts over. */
void call_lose_member(struct core *core, struct attempt *attempt, size_t member);
/* Ends the call under way, if there is one, unless the catalog is already being changed for it. */
void call_fail(struct core *core, struct attempt *attempt, const struct error *error);

/* For restore.c. Ending a call frees it. */
bool call_is_in(const struct attempt *attempt, enum call_state state);
void call_move(struct core *core, struct attempt *attempt, enum call_state state);
void call_end(struct core *core, struct attempt *attempt, Pb__Outcome *outcome);
void call_end_in_failure(struct core *core, struct attempt *attempt, const struct error *error);
