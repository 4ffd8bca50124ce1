/* Waiting for ranks or members, with a deadline, and naming those that did not come. */
#pragma once

#include "common/error.h"
#include "daemon/base/bitset.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "proto/limits.h"

struct barrier barrier_make(size_t size);
void barrier_clear(struct barrier *barrier);

/* The wait starts again, and is bounded by the shortest timeout of those that have arrived. */
bool barrier_add_rank(struct core *core, struct barrier *barrier, const struct attempt *attempt,
                      uint32_t rank);
/* Of members, which have as long to answer as `ranks` would wait. Lost ones are not awaited. */
struct barrier barrier_of_members(struct core *core, const struct attempt *attempt,
                                  const struct barrier *ranks);
/* False for a node that is no member, or has answered already. */
bool barrier_add_member(struct core *core, struct barrier *barrier, const struct attempt *attempt,
                        uint64_t node);

/* These fail once the wait is over. `task` completes "waited 5 s for rank 1 to ...". */
bool barrier_awaits_ranks(const struct core *core, const struct barrier *barrier,
                          const struct attempt *attempt, const char *task, struct error *error);
bool barrier_awaits_members(const struct core *core, const struct barrier *barrier,
                            const struct attempt *attempt, const char *task, struct error *error);

/* A rank that is away has the failure time-out in which to come back. */
bool ranks_may_come_back(const struct core *core, const struct attempt *attempt,
                         const struct bitset *excused, struct error *error);

struct rank_text {
    char text[64 + LIMIT_NAME_BYTES];
};

/* "rank 1 (pid 4711 on node a)". */
struct rank_text rank_describe(const struct attempt *attempt, uint32_t rank);
