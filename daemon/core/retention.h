/* Which checkpoints a new commit pushes out. */
#pragma once

#include "daemon/core/ledger.h"

enum {
    KEEP_ALL = 0
};

/*
 * Returns how many of the ledger's checkpoints go once one more is committed, at most `capacity`,
 * and puts them in `pruned`, oldest first.
 *
 * The newest `keep` good ones stay, the new one included. Damaged and rejected ones do not count
 * towards that; up to `keep` of them stay for inspection, until `keep` good ones are newer. One
 * that is being archived stays. If the new one is `short_of_copies`, the newest that is not stays.
 */
size_t retention_prune(const struct ledger *ledger, uint32_t keep, bool short_of_copies,
                       Pb__CommitRecord **pruned, size_t capacity);
