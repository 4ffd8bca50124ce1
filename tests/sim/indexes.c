#include "tests/sim/indexes.h"

#include <inttypes.h>

#include "daemon/model/index.h"
#include "tests/sim/plan.h"
#include "tests/sim/tally.h"
#include "tests/sim/trace.h"

/* All that each job has had. */
static struct {
    Pb__JobIndex **items;
    size_t count;
} true_indexes[MOST_JOBS];

void indexes_see_ledger(size_t job, const struct ledger *ledger)
{
    array_append(true_indexes[job].items, true_indexes[job].count, index_of(ledger));
}

static bool was_ever_true(size_t job, const Pb__JobIndex *index)
{
    for (size_t i = true_indexes[job].count; i-- > 0;) {
        Pb__JobIndex known = *true_indexes[job].items[i];
        known.catalog = index->catalog;
        if (known.record->sequence == index->record->sequence && message_equal(&known, index))
            return true;
    }
    return false;
}

void indexes_write(struct disk *disk, size_t job, const Pb__JobIndex *index)
{
    if (index->has_base_sequence) {
        tally(SEEN_INDEX_CHANGES);
    } else {
        message_free(disk->bases[job]);
        disk->bases[job] = message_copy(index);
    }
    require(disk->bases[job], "one answer: %s writes changes to no index", disk->name);
    message_free(disk->indexes[job]);
    disk->indexes[job] =
        index->has_base_sequence ? index_merge(disk->bases[job], index) : message_copy(index);
    require(disk->indexes[job] && was_ever_true(job, disk->indexes[job]),
            "one answer: the catalog never had what %s stores as index %" PRIu64, disk->name,
            index->record->sequence);
}
