/*
 * The newest mark says which checkpoints exist, so what was deleted or rejected stays so, whatever
 * a node that was down still has. Manifests say where their parts are. A checkpoint that is newer
 * than every mark counts if it is whole, since its commit may have been the last thing to happen.
 * One that is listed but not found is recorded as damaged, so that the job is never taken for new.
 */
#include "daemon/core/cluster/salvage.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/core/bitset.h"
#include "daemon/core/cluster/roster.h"
#include "daemon/core/copies.h"
#include "daemon/core/node/tidy.h"
#include "daemon/core/summary.h"
#include "proto/scope.h"

#define NOT_FOUND "a rebuild found no copy of some part"

/* What is known of the job. The catalog's own mark is that of `listed`. */
struct file {
    const struct core *core;
    const struct job *job;
    const struct ledger *listed;
    Pb__Mark *own_mark;
    const struct evidence *evidence;
    size_t count;
    bool has_changed;       /* in the catalog, since the stocktaking began */
    const Pb__Mark *chosen; /* NULL if there is none at all */
};

static const Pb__Mark *newest_mark(const struct file *file, uint64_t origin)
{
    const Pb__Mark *newest =
        file->own_mark && file->own_mark->record->origin == origin ? file->own_mark : NULL;
    for (size_t i = 0; i < file->count; i++) {
        const Pb__Mark *mark = file->evidence[i].inventory->mark;
        if (mark && mark->record->origin == origin &&
            (!newest || mark->record->sequence > newest->record->sequence))
            newest = mark;
    }
    return newest;
}

/* Two catalogs may each have had a job of this name. One with nothing to lose gives way. */
static bool choose_mark(struct file *file, struct error *error)
{
    bool has_data = false;
    if (file->own_mark) {
        file->chosen = newest_mark(file, file->own_mark->record->origin);
        has_data = file->chosen->n_kept > 0;
    }
    for (size_t i = 0; i < file->count; i++) {
        const struct evidence *evidence = &file->evidence[i];
        const Pb__Mark *mark = evidence->inventory->mark;
        const Pb__Mark *newest = mark ? newest_mark(file, mark->record->origin) : NULL;
        bool holds_data = newest && newest->n_kept > 0 && evidence->inventory->n_stocks > 0;
        if (holds_data && has_data && newest != file->chosen)
            return fail(error, ERROR_MISMATCH,
                        "uid %" PRIu32 " has two different jobs named \"%s\", one of them on %s; "
                        "where you do not want it, move " LAYOUT_USERS "/%" PRIu32 "/" LAYOUT_JOBS
                        "/%s away",
                        file->job->uid, file->job->name,
                        evidence->node ? roster_name(file->core, evidence->node) : "the archive",
                        file->job->uid, file->job->key.text);
        if (holds_data || !file->chosen)
            file->chosen = newest;
        has_data |= holds_data;
    }
    return true;
}

static int compare_stock(const void *key, const void *item)
{
    const Pb__Stock *stock = *(Pb__Stock *const *)item;
    struct checkpoint_ref ref = checkpoint_ref_of(stock->commit->checkpoint);
    ref.edition = stock->edition;
    return checkpoint_ref_compare(key, &ref);
}

static const Pb__Stock *find_stock(const struct file *file, const struct evidence *evidence,
                                   struct checkpoint_ref ref)
{
    const Pb__Inventory *inventory = evidence->inventory;
    if (evidence->node)
        ref.edition = 0;
    if (inventory->n_stocks == 0 ||
        (inventory->mark && inventory->mark->record->origin != file->chosen->record->origin))
        return NULL;
    Pb__Stock **place =
        bsearch(&ref, inventory->stocks, inventory->n_stocks, sizeof(Pb__Stock *), compare_stock);
    return place ? *place : NULL;
}

/* All that was found of one checkpoint. */
struct find {
    const Pb__CommitRecord *commit; /* from any manifest */
    struct copies copies;
    uint64_t bytes;
    bool archived;
};

static struct find gather(const struct file *file, struct checkpoint_ref ref)
{
    struct find find = {0};
    SCOPED(bitset_clear) struct bitset measured = bitset_make(part_of_shard(LIMIT_WORLD_SIZE));
    for (size_t i = 0; i < file->count; i++) {
        const struct evidence *evidence = &file->evidence[i];
        const Pb__Stock *stock = find_stock(file, evidence, ref);
        if (!stock)
            continue;
        find.commit = stock->commit;
        for (size_t j = 0; j < stock->n_parts; j++)
            find.bytes += bitset_add(&measured, stock->parts[j]) ? stock->bytes[j] : 0;
        SCOPED(numbers_clear) struct numbers parts = commit_parts(stock->commit);
        if (evidence->node)
            copies_add(&find.copies, evidence->node, stock->parts, stock->n_parts);
        else
            find.archived = stock->n_parts == parts.count;
    }
    return find;
}

/* Gives the commit its holdings, for messages_free(), and says whether it is whole. */
static bool place(Pb__CommitRecord *commit, struct find *find)
{
    copies_add_holdings(&find->copies, commit->holdings, commit->n_holdings);
    copies_sort(&find->copies);
    copies_put_in(commit->pruned ? &(struct copies){0} : &find->copies, commit);
    copies_clear(&find->copies);
    commit->bytes = commit->bytes > find->bytes ? commit->bytes : find->bytes;
    if (find->archived)
        commit->archival = PB__ARCHIVAL__ARCHIVED;
    return find->archived || commit_fewest_copies(commit) > 0;
}

/* Whether the record, by itself, has a place for every part. */
static bool is_placed(const struct core *core, const Pb__CommitRecord *commit)
{
    return summary_extant_copies(core, commit) > 0 || commit->archival == PB__ARCHIVAL__ARCHIVED;
}

/*
 * The stock was taken before the ledger was read, while copies came and went. So where the catalog
 * has lost nothing, it knows better. So it does if a copy that was found may have been shed since.
 */
static bool stands(const struct file *file, const Pb__CommitRecord *listed)
{
    bool is_sound = !file->listed->record->rebuilt && listed->condition != PB__CONDITION__DAMAGED &&
                    is_placed(file->core, listed);
    return file->chosen == file->own_mark && (is_sound || (file->has_changed && listed->sheddings));
}

static bool salvage_kept(const struct file *file, const Pb__Kept *kept, struct ledger *ledger,
                         struct error *error)
{
    struct checkpoint_ref ref = {kept->id, kept->attempt, kept->edition};
    const Pb__CommitRecord *listed = ledger_find(file->listed, kept->id);
    if (listed && stands(file, listed)) {
        array_append(ledger->commits, ledger->count, message_copy(listed));
        return true;
    }
    struct find find = gather(file, ref);
    bool is_known =
        listed && listed->checkpoint->attempt == ref.attempt && listed->checkpoint->created_ms != 0;
    Pb__Checkpoint unknown =
        MESSAGE(checkpoint, .id = ref.id, .attempt = ref.attempt, .position = kept->position,
                .world_size = ledger->record->world_size, .fingerprint = "");
    Pb__CommitRecord commit =
        MESSAGE(commit_record, .format = RECORD_FORMAT, .checkpoint = &unknown,
                .parts = {1, &(uint8_t){1U << CHIEF_PART}}, .copies = 1);
    if (is_known || find.commit)
        commit = is_known ? *listed : *find.commit;
    Pb__Checkpoint checkpoint = *commit.checkpoint;
    checkpoint.series = kept->series;
    commit.checkpoint = &checkpoint;
    commit.pinned = kept->pinned;
    commit.previous = kept->previous;
    commit.condition = kept->condition;
    commit.reason = kept->reason;
    commit.archival = kept->archival;
    commit.has_edition = kept->has_edition;
    commit.edition = kept->edition;
    commit.pruned = kept->pruned;

    bool whole = place(&commit, &find);
    if (!whole && commit.condition == PB__CONDITION__GOOD) {
        commit.condition = PB__CONDITION__DAMAGED;
        commit.reason = NOT_FOUND;
    } else if (whole && strcmp(commit.reason, NOT_FOUND) == 0) {
        commit.condition = PB__CONDITION__GOOD;
        commit.reason = "";
    }
    array_append(ledger->commits, ledger->count, message_copy(&commit));
    messages_free(commit.holdings, commit.n_holdings);
    if (whole || kept->archival != PB__ARCHIVAL__ARCHIVED || commit.pruned ||
        !file->core->settings.has_archive)
        return true;
    return fail(error, ERROR_UNAVAILABLE,
                "the archive does not show checkpoint %" PRIu64 " of job \"%s\"; try again, or if "
                "it is gone, rebuild on a node without --archive",
                ref.id, file->job->name);
}

/* Of two with one id, that of the later attempt comes first. */
static int compare_refs(const void *left, const void *right)
{
    const struct checkpoint_ref *a = left;
    const struct checkpoint_ref *b = right;
    return a->id != b->id ? COMPARE(a->id, b->id) : COMPARE(b->attempt, a->attempt);
}

static bool is_unheard_of(const Pb__JobRecord *record, struct checkpoint_ref ref)
{
    return ref.id > record->last_id && tidy_may_yet_commit(record, ref) &&
           (ref.attempt > record->attempt || !record->finished);
}

static void note_in_series(Pb__JobRecord *record, Pb__CommitRecord *commit)
{
    Pb__Series first = MESSAGE(series, .name = commit->checkpoint->series);
    if (!record_series(record, first.name)->name && record->n_series < LIMIT_SERIES) {
        record->series = memory_require(
            reallocarray(record->series, record->n_series + 1, sizeof(Pb__Series *)));
        record->series[record->n_series++] = message_copy(&first);
    }
    for (size_t i = 0; i < record->n_series; i++) {
        if (strcmp(record->series[i]->name, first.name) == 0) {
            commit->previous = record->series[i]->last_id;
            record->series[i]->last_id = commit->checkpoint->id;
        }
    }
}

static void salvage_unmarked(const struct file *file, struct ledger *ledger)
{
    scoped_memory struct checkpoint_ref *refs = NULL;
    size_t count = 0;
    for (size_t i = 0; i < file->count; i++) {
        const Pb__Inventory *inventory = file->evidence[i].inventory;
        for (size_t j = 0; j < inventory->n_stocks; j++)
            array_append(refs, count, checkpoint_ref_of(inventory->stocks[j]->commit->checkpoint));
    }
    if (count)
        qsort(refs, count, sizeof *refs, compare_refs);

    Pb__JobRecord *record = ledger->record;
    for (size_t i = 0; i < count; i++) {
        record->attempt = refs[i].attempt > record->attempt ? refs[i].attempt : record->attempt;
        if (!is_unheard_of(file->chosen->record, refs[i]) || ledger_find(ledger, refs[i].id))
            continue;
        struct find find = gather(file, refs[i]);
        if (!find.commit)
            continue;
        Pb__CommitRecord commit = *find.commit;
        if (place(&commit, &find)) {
            array_append(ledger->commits, ledger->count, message_copy(&commit));
            record->last_id = refs[i].id > record->last_id ? refs[i].id : record->last_id;
            record->finished = record->removed = false;
            note_in_series(record, ledger->commits[ledger->count - 1]);
            free(record->fingerprint);
            record->fingerprint = memory_copy_text(commit.checkpoint->fingerprint);
        }
        messages_free(commit.holdings, commit.n_holdings);
    }
}

/* No mark may be ahead of the record, and no directory may have a name that is given out again. */
static void outrank(Pb__JobRecord *record, const Pb__Mark *mark)
{
    if (!mark)
        return;
    const Pb__JobRecord *other = mark->record;
    record->sequence = other->sequence > record->sequence ? other->sequence : record->sequence;
    record->attempt = other->attempt > record->attempt ? other->attempt : record->attempt;
}

bool salvage_job(const struct core *core, const struct job *job, const struct ledger *listed,
                 const struct evidence *evidence, size_t count, int64_t since_revision,
                 struct salvage *salvage, struct error *error)
{
    Pb__JobRecord blank = MESSAGE(job_record, .format = RECORD_FORMAT, .uid = job->uid,
                                  .name = (char *)job->name, .coordinator_name = "", .sequence = 1,
                                  .fingerprint = "", .origin = core->roster->catalog);
    Pb__Mark no_mark = MESSAGE(mark, .record = &blank);
    struct file file = {.core = core,
                        .job = job,
                        .listed = listed,
                        .own_mark = listed->record ? ledger_mark(listed) : NULL,
                        .evidence = evidence,
                        .count = count,
                        .has_changed = listed->revision > since_revision};
    bool sound = choose_mark(&file, error);
    if (!file.chosen)
        file.chosen = &no_mark;

    struct ledger *ledger = &salvage->ledger;
    *ledger = (struct ledger){.record = message_copy(file.chosen->record)};
    outrank(ledger->record, file.own_mark);
    for (size_t i = 0; i < count; i++)
        outrank(ledger->record, evidence[i].inventory->mark);
    salvage->replaces =
        file.chosen != file.own_mark || ledger->record->sequence != listed->record->sequence;

    for (size_t i = 0; sound && i < file.chosen->n_kept; i++)
        sound = salvage_kept(&file, file.chosen->kept[i], ledger, error);
    if (salvage->replaces) {
        salvage_unmarked(&file, ledger);
        ledger->record->coordinator = ledger->record->launch = 0;
        ledger->record->closed = false;
        ledger->record->rebuilt = true;
    }
    ledger->record->commit_count = (uint32_t)ledger->count;
    message_free(file.own_mark);
    return sound;
}
