/* Which checkpoints of a series its policy wants. Each list is of one series. */
#pragma once

#include "daemon/base/bitset.h"
#include "daemon/base/memory.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

enum {
    KEEP_ALL = 0
};

/* `policy` may be NULL, here and below, and then keeps all. */
bool retention_may_prune(const Pb__Policy *policy);

/*
 * Those that go, oldest first, given that the last of the series has just been committed.
 *
 * The newest `keep` good ones stay. Damaged and rejected ones do not count towards that; up to
 * `keep` of them stay for inspection, until `keep` good ones are newer. Long-term ones stay, and so
 * do one that is being archived, the newest that has all its copies, and the newest that does not
 * follow a crash.
 */
struct commit_list retention_prune(const struct commit_list *series, const Pb__Policy *policy);

/*
 * Those that retention_prune() leaves only for safety or inspection: the last with all its copies,
 * and damaged or rejected ones. None while the series has no good one.
 */
struct commit_list retention_surplus(const struct commit_list *series, const Pb__Policy *policy);

/* The places of those that stay at any age: pinned, final, best, milestones, another model's. */
struct bitset retention_long_term(const struct commit_list *series, const Pb__Policy *policy);
/* Whether a checkpoint may turn out to be one by the policy alone. */
bool retention_has_long_term_rule(const Pb__Policy *policy);

/* The places of those whose metric is a number, best first. Of two equals, the older wins. */
struct numbers retention_rank(const struct commit_list *series, const Pb__Policy *policy);
