#include "daemon/model/excerpt.h"

#include <stdlib.h>

#include "daemon/base/ids.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

struct excerpt_entry {
    const Pb__CommitRecord *whole;
    Pb__CommitRecord commit;
    Pb__Checkpoint checkpoint;
};

static void add_entry(struct excerpt_draft *draft, const Pb__CommitRecord *whole)
{
    struct excerpt_entry *entry = &draft->entries[draft->message.n_commits];
    const Pb__Checkpoint *checkpoint = whole->checkpoint;
    entry->whole = whole;
    entry->checkpoint =
        (Pb__Checkpoint)MESSAGE(checkpoint, .id = checkpoint->id, .attempt = checkpoint->attempt,
                                .series = checkpoint->series, .position = checkpoint->position,
                                .world_size = checkpoint->world_size,
                                .created_ms = checkpoint->created_ms, .fingerprint = "");
    entry->commit = (Pb__CommitRecord)MESSAGE(
        commit_record, .format = RECORD_FORMAT, .checkpoint = &entry->checkpoint,
        .condition = whole->condition, .reason = whole->reason, .archival = whole->archival,
        .pruned = whole->pruned, .pinned = whole->pinned, .previous = whole->previous,
        .has_generation = whole->has_generation, .generation = whole->generation,
        .has_stage = whole->has_stage, .stage = whole->stage);
    draft->message.commits[draft->message.n_commits++] = &entry->commit;
}

static void add_change(struct excerpt_draft *draft, const struct ledger *ledger,
                       const struct ledger_change *change)
{
    Pb__Excerpt *message = &draft->message;
    message->has_since_revision = message->has_since_sequence = true;
    message->since_revision = change->since_revision;
    message->since_sequence = change->since_sequence;
    for (size_t i = 0; i < change->ids.count; i++) {
        const Pb__CommitRecord *commit = ledger_find(ledger, change->ids.items[i]);
        if (commit)
            add_entry(draft, commit);
        else
            array_append(message->removed, message->n_removed, change->ids.items[i]);
    }
}

struct excerpt_draft excerpt_draft_make(const struct ledger *ledger,
                                        const struct ledger_change *change)
{
    size_t most = change ? change->ids.count : ledger->count;
    struct excerpt_draft draft = {
        .message = MESSAGE(excerpt, .catalog = ledger->catalog, .revision = ledger->revision,
                           .record = ledger->record,
                           .commits = memory_zeroed(most, sizeof(Pb__CommitRecord *))),
        .entries = memory_zeroed(most, sizeof(struct excerpt_entry)),
    };
    for (size_t i = 0; i < ledger->holders.count && i < EXCERPT_FIRST_HOLDERS; i++)
        array_append(draft.message.first_holders, draft.message.n_first_holders,
                     ledger->holders.items[i].node);
    if (change)
        add_change(&draft, ledger, change);
    for (size_t i = 0; !change && i < ledger->count; i++)
        add_entry(&draft, ledger->commits[i]);
    return draft;
}

static int compare_with_holding(const void *node, const void *holding)
{
    return COMPARE(*(const uint64_t *)node, (*(Pb__Holding *const *)holding)->node);
}

/* The holdings in a ledger are in the order of their nodes: see copies_put_in(). */
Pb__Excerpt *excerpt_draft_address(struct excerpt_draft *draft, uint64_t node)
{
    for (size_t i = 0; i < draft->message.n_commits; i++) {
        const Pb__CommitRecord *whole = draft->entries[i].whole;
        Pb__CommitRecord *commit = &draft->entries[i].commit;
        commit->holdings = whole->n_holdings ? bsearch(&node, whole->holdings, whole->n_holdings,
                                                       sizeof(Pb__Holding *), compare_with_holding)
                                             : NULL;
        commit->n_holdings = commit->holdings != NULL;
    }
    return &draft->message;
}

void excerpt_draft_clear(struct excerpt_draft *draft)
{
    free(draft->message.commits);
    free(draft->message.first_holders);
    free(draft->message.removed);
    free(draft->entries);
    *draft = (struct excerpt_draft){0};
}

/* The sequence comes first, since revisions start again in an old copy of the catalog. */
bool excerpt_is_behind(const struct excerpt *excerpt, uint64_t catalog, const Pb__JobRecord *record,
                       int64_t revision)
{
    const struct ledger *own = &excerpt->ledger;
    if (!own->record || own->catalog != catalog)
        return true;
    return own->record->sequence != record->sequence ? own->record->sequence < record->sequence
                                                     : own->revision < revision;
}

bool excerpt_is_at(const struct excerpt *excerpt, uint64_t catalog, const Pb__JobRecord *record,
                   int64_t revision)
{
    const struct ledger *own = &excerpt->ledger;
    return own->record && own->catalog == catalog && own->revision == revision &&
           message_equal(own->record, record);
}

bool excerpt_can_apply(const struct excerpt *excerpt, const Pb__Excerpt *message)
{
    const struct ledger *own = &excerpt->ledger;
    return !message->has_since_revision || (own->record && own->catalog == message->catalog &&
                                            own->revision == message->since_revision &&
                                            own->record->sequence == message->since_sequence);
}

void excerpt_apply(struct excerpt *excerpt, const Pb__Excerpt *message)
{
    struct ledger *ledger = &excerpt->ledger;
    if (!message->has_since_revision)
        ledger_clear(ledger);
    ledger->catalog = message->catalog;
    ledger->revision = message->revision;
    message_free(ledger->record);
    ledger->record = message_copy(message->record);
    ledger_drop(ledger, &(struct ids){message->removed, message->n_removed});
    for (size_t i = 0; i < message->n_commits; i++)
        ledger_put(ledger, message_copy(message->commits[i]));
    nodes_clear(&excerpt->first_holders);
    for (size_t i = 0; i < message->n_first_holders; i++)
        nodes_add(&excerpt->first_holders, message->first_holders[i]);
}

void excerpt_clear(struct excerpt *excerpt)
{
    ledger_clear(&excerpt->ledger);
    nodes_clear(&excerpt->first_holders);
}
