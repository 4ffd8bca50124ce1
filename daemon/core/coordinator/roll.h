/* Waiting for ranks or members, with a deadline, and naming those that did not come. */
#pragma once

#include "daemon/core/coordinator/attempt.h"

struct roll roll_make(size_t size);
void roll_clear(struct roll *roll);

/* The wait starts again, and is bounded by the least patient of those that have arrived. */
bool roll_add_rank(struct core *core, struct roll *roll, const struct attempt *attempt,
                   uint32_t rank);
/* Of members, which have as long to answer as `ranks` would wait. Lost ones are not awaited. */
struct roll roll_of_members(struct core *core, const struct attempt *attempt,
                            const struct roll *ranks);
/* False for a node that is no member, or has answered already. */
bool roll_add_member(struct core *core, struct roll *roll, const struct attempt *attempt,
                     uint64_t node);

/* These fail once the wait is over. `task` completes "waited 5 s for rank 1 to ...". */
bool roll_awaits_ranks(const struct core *core, const struct roll *roll,
                       const struct attempt *attempt, const char *task, struct error *error);
bool roll_awaits_members(const struct core *core, const struct roll *roll,
                         const struct attempt *attempt, const char *task, struct error *error);

/* A rank that is away has the failure time-out in which to come back. */
bool ranks_may_come_back(const struct core *core, const struct attempt *attempt,
                         const struct bitset *excused, struct error *error);

struct rank_text {
    char text[64 + LIMIT_NAME_BYTES];
};

/* "rank 1 (pid 4711 on node a)". */
struct rank_text rank_describe(const struct attempt *attempt, uint32_t rank);
