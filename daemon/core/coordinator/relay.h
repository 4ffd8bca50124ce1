/*
 * The order in which the members get the chief's part. Each node that has it sends it to two more,
 * so the time grows with the logarithm of their number, and no node is swamped.
 */
#pragma once

#include "daemon/core/coordinator/attempt.h"

struct relay {
    struct numbers holders, others; /* members that have not been told to check yet */
    size_t next_other;
    struct nodes sources;
    size_t sends; /* that the sources have been given, in turn */
};

/* Clears it first. */
void relay_begin(struct relay *relay, const struct core *core, const struct attempt *attempt,
                 const Pb__CommitRecord *commit);
void relay_clear(struct relay *relay);

/* Gives a member that can check now, and the node that it should ask first, or 0. */
bool relay_next(struct relay *relay, size_t *member, uint64_t *source);
void relay_add_source(struct relay *relay, uint64_t node);
