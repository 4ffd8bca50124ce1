#include "daemon/core/replica/local_index.h"

#include "common/scope.h"
#include "daemon/base/ids.h"
#include "daemon/base/memory.h"
#include "daemon/core/replica/gc.h"
#include "daemon/core/state/state.h"
#include "daemon/model/excerpt.h"
#include "daemon/model/index.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

static void forget_changes(struct local_index *index)
{
    index->base = index->change_count = 0;
    ids_clear(&index->changed);
    scan_clear(&index->unseen);
}

void local_index_start_over(struct local_index *index)
{
    forget_changes(index);
    index->is_due = true;
}

/*
 * Only a listing finds what an attempt that has ended left unfinished. While a rebuilt job's
 * sequence stands still, its index is not written at all.
 */
static bool needs_listing(const Pb__JobRecord *before, const Pb__Excerpt *message)
{
    const Pb__JobRecord *after = message->record;
    return !message->has_since_revision || before->rebuilt || after->attempt != before->attempt ||
           after->closed != before->closed;
}

static void note_change(struct local_index *index, uint64_t id)
{
    const Pb__CommitRecord *before = ledger_find(&index->excerpt.ledger, id);
    ids_add(&index->changed, id);
    if (before)
        array_append(index->unseen.found, index->unseen.count,
                     (struct found_checkpoint){.ref = checkpoint_ref_of(before->checkpoint)});
}

static void note_changes(struct local_index *index, const Pb__Excerpt *message)
{
    for (size_t i = 0; i < message->n_commits; i++)
        note_change(index, message->commits[i]->checkpoint->id);
    for (size_t i = 0; i < message->n_removed; i++)
        note_change(index, message->removed[i]);
    size_t count = message->n_commits + message->n_removed;
    index->change_count += count ? count : 1;
    index->is_due = true;
}

void local_index_apply(struct local_index *index, const Pb__Excerpt *message)
{
    const Pb__JobRecord *before = index->excerpt.ledger.record;
    if (needs_listing(before, message))
        local_index_start_over(index);
    else if (message->record->sequence != before->sequence)
        note_changes(index, message);
    excerpt_apply(&index->excerpt, message);
}

void local_index_take(struct local_index *index, const struct ledger *ledger, uint64_t node)
{
    if (excerpt_is_at(&index->excerpt, ledger->catalog, ledger->record, ledger->revision))
        return;
    SCOPED(excerpt_draft_clear) struct excerpt_draft draft = excerpt_draft_make(ledger, NULL);
    local_index_apply(index, excerpt_draft_address(&draft, node));
}

void local_index_collect(struct core *core, struct local_index *index, const struct job *job,
                         bool *progressed, gc_done *done, void *owner)
{
    const struct ledger *ledger = &index->excerpt.ledger;
    index->is_due = false;
    if (index->base && index->change_count * core->settings.entries_per_change < ledger->count) {
        gc_begin_changes(core, job, index_of_changes(ledger, index->base, &index->changed),
                         index->unseen, progressed, done, owner);
        index->unseen = (struct scan){0};
    } else {
        forget_changes(index);
        index->base = ledger->record->sequence;
        gc_begin(core, job, index_of(ledger), false, progressed, done, owner);
    }
}

/* An index that was there already is no base: after a rebuild, two may share a sequence. */
void local_index_collected(struct local_index *index, const struct gc_result *result)
{
    if (result->has_written)
        return;
    forget_changes(index);
    index->is_due |= result->index->has_base_sequence;
}

void local_index_clear(struct local_index *index)
{
    forget_changes(index);
    excerpt_clear(&index->excerpt);
}
