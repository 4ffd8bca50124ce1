/* What a node or an archive stores of a job's ledger: which checkpoints exist, but not where. */
#pragma once

#include "daemon/base/ids.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

/* The caller frees these. */
Pb__JobIndex *index_of(const struct ledger *ledger);
/* `changed` has all that was put or deleted since the index with the sequence `base`. */
Pb__JobIndex *index_of_changes(const struct ledger *ledger, uint64_t base,
                               const struct ids *changed);
/* The whole index that the two make up, or NULL if they do not belong together. */
Pb__JobIndex *index_merge(const Pb__JobIndex *base, const Pb__JobIndex *changes);

/* Whether `changes` start from that index. If it has only changes too, from the same as it. */
bool index_is_followed_by(const Pb__JobIndex *index, const Pb__JobIndex *changes);
/* Of a whole index. */
const Pb__IndexEntry *index_find(const Pb__JobIndex *index, struct checkpoint_ref ref);
