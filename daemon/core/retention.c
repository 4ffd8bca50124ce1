#include "daemon/core/retention.h"

#include "daemon/core/bitset.h"
#include "daemon/core/copies.h"

static void keep_newest(const struct ledger *ledger, uint32_t keep, struct bitset *kept)
{
    uint32_t good = 1;
    uint32_t set_aside = 0;
    for (size_t i = ledger->count; i-- > 0 && good < keep;) {
        if (ledger->commits[i]->pruned)
            continue;
        bool is_good = ledger->commits[i]->condition == PB__CONDITION__GOOD;
        if (is_good || set_aside++ < keep)
            bitset_add(kept, i);
        good += is_good;
    }
}

static void keep_newest_fully_copied(const struct ledger *ledger, struct bitset *kept)
{
    for (size_t i = ledger->count; i-- > 0;) {
        const Pb__CommitRecord *commit = ledger->commits[i];
        if (commit->condition == PB__CONDITION__GOOD && commit_is_fully_copied(commit)) {
            bitset_add(kept, i);
            return;
        }
    }
}

size_t retention_prune(const struct ledger *ledger, uint32_t keep, bool short_of_copies,
                       Pb__CommitRecord **pruned, size_t capacity)
{
    if (keep == KEEP_ALL)
        return 0;
    struct bitset kept = bitset_make(ledger->count);
    keep_newest(ledger, keep, &kept);
    if (short_of_copies)
        keep_newest_fully_copied(ledger, &kept);

    size_t count = 0;
    for (size_t i = 0; i < ledger->count && count < capacity; i++) {
        Pb__CommitRecord *commit = ledger->commits[i];
        if (!bitset_has(&kept, i) && !commit->pruned && commit->archival != PB__ARCHIVAL__ARCHIVING)
            pruned[count++] = commit;
    }
    bitset_clear(&kept);
    return count;
}
