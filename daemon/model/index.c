#include "daemon/model/index.h"

#include <stdlib.h>

#include "common/scope.h"
#include "daemon/base/ids.h"
#include "daemon/base/memory.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

static Pb__JobIndex *new_index(uint64_t catalog, Pb__JobRecord *record)
{
    return message_copy(&(Pb__JobIndex)MESSAGE(job_index, .format = RECORD_FORMAT,
                                               .catalog = catalog, .record = record));
}

static void add_entry(Pb__JobIndex *index, const Pb__CommitRecord *commit)
{
    const Pb__Checkpoint *checkpoint = commit->checkpoint;
    Pb__IndexEntry entry = MESSAGE(
        index_entry, .id = checkpoint->id, .attempt = checkpoint->attempt,
        .position = checkpoint->position, .condition = commit->condition, .reason = commit->reason,
        .archival = commit->archival, .pruned = commit->pruned, .series = checkpoint->series,
        .pinned = commit->pinned, .previous = commit->previous,
        .has_generation = commit->has_generation, .generation = commit->generation,
        .has_stage = commit->has_stage, .stage = commit->stage);
    array_append(index->entries, index->n_entries, message_copy(&entry));
}

Pb__JobIndex *index_of(const struct ledger *ledger)
{
    Pb__JobIndex *index = new_index(ledger->catalog, ledger->record);
    for (size_t i = 0; i < ledger->count; i++)
        add_entry(index, ledger->commits[i]);
    return index;
}

Pb__JobIndex *index_of_changes(const struct ledger *ledger, uint64_t base,
                               const struct ids *changed)
{
    Pb__JobIndex *index = new_index(ledger->catalog, ledger->record);
    index->format = INDEX_CHANGES_FORMAT;
    index->has_base_sequence = true;
    index->base_sequence = base;
    for (size_t i = 0; i < changed->count; i++) {
        const Pb__CommitRecord *commit = ledger_find(ledger, changed->items[i]);
        if (commit)
            add_entry(index, commit);
        else
            array_append(index->removed, index->n_removed, changed->items[i]);
    }
    return index;
}

bool index_is_followed_by(const Pb__JobIndex *index, const Pb__JobIndex *changes)
{
    return index->catalog == changes->catalog &&
           (index->has_base_sequence ? index->base_sequence : index->record->sequence) ==
               changes->base_sequence;
}

/* The three lists are in the order of their ids. */
Pb__JobIndex *index_merge(const Pb__JobIndex *base, const Pb__JobIndex *changes)
{
    if (base->has_base_sequence || !index_is_followed_by(base, changes))
        return NULL;
    scoped_memory Pb__IndexEntry **entries =
        memory_zeroed(base->n_entries + changes->n_entries, sizeof(Pb__IndexEntry *));
    Pb__JobIndex whole = MESSAGE(job_index, .format = RECORD_FORMAT, .catalog = changes->catalog,
                                 .record = changes->record, .entries = entries);
    size_t put = 0;
    size_t removed = 0;
    for (size_t i = 0; i < base->n_entries; i++) {
        uint64_t id = base->entries[i]->id;
        while (put < changes->n_entries && changes->entries[put]->id <= id)
            entries[whole.n_entries++] = changes->entries[put++];
        while (removed < changes->n_removed && changes->removed[removed] < id)
            removed++;
        bool is_replaced = put > 0 && changes->entries[put - 1]->id == id;
        bool is_removed = removed < changes->n_removed && changes->removed[removed] == id;
        if (!is_replaced && !is_removed)
            entries[whole.n_entries++] = base->entries[i];
    }
    while (put < changes->n_entries)
        entries[whole.n_entries++] = changes->entries[put++];
    return whole.n_entries == whole.record->commit_count ? message_copy(&whole) : NULL;
}

static int compare_with_entry(const void *id, const void *entry)
{
    return COMPARE(*(const uint64_t *)id, (*(Pb__IndexEntry *const *)entry)->id);
}

const Pb__IndexEntry *index_find(const Pb__JobIndex *index, struct checkpoint_ref ref)
{
    Pb__IndexEntry **place = index->n_entries
                                 ? bsearch(&ref.id, index->entries, index->n_entries,
                                           sizeof(Pb__IndexEntry *), compare_with_entry)
                                 : NULL;
    return place && (*place)->attempt == ref.attempt ? *place : NULL;
}
