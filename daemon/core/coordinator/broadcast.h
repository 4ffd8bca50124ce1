/*
 * The order in which the members get the chief's part. Each node that has it sends it to two more,
 * so the time grows with the logarithm of their number, and no node is swamped.
 */
#pragma once

#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"

struct broadcast {
    struct numbers holders, others; /* members that have not been told to check yet */
    size_t next_other;
    struct nodes sources;
    size_t sends; /* that the sources have been given, in turn */
};

/* Clears it first. */
void broadcast_begin(struct broadcast *broadcast, const struct core *core,
                     const struct attempt *attempt, const Pb__CommitRecord *commit);
void broadcast_clear(struct broadcast *broadcast);

/* Gives a member that can check now, and the node that it should ask first, or 0. */
bool broadcast_next(struct broadcast *broadcast, size_t *member, uint64_t *source);
void broadcast_add_source(struct broadcast *broadcast, uint64_t node);
