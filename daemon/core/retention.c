#include "daemon/core/retention.h"

#include "daemon/core/bitset.h"

size_t retention_prune(const struct ledger *ledger, uint32_t keep, Pb__CommitRecord **pruned,
                       size_t capacity)
{
    if (keep == KEEP_ALL)
        return 0;

    struct bitset kept = bitset_make(ledger->count);
    uint32_t good = 1;
    uint32_t set_aside = 0;
    for (size_t i = ledger->count; i-- > 0 && good < keep;) {
        bool is_good = ledger->commits[i]->condition == PB__CONDITION__GOOD;
        if (is_good || set_aside++ < keep)
            bitset_add(&kept, i);
        good += is_good;
    }

    size_t count = 0;
    for (size_t i = 0; i < ledger->count && count < capacity; i++)
        if (!bitset_has(&kept, i))
            pruned[count++] = ledger->commits[i];
    bitset_clear(&kept);
    return count;
}
