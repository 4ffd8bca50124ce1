/*
 * The newest index says which checkpoints exist, so what was deleted or rejected stays so, whatever
 * a node that was down still has. Manifests say where their parts are. A checkpoint that is newer
 * than every index counts if it is whole, since its commit may have been the last thing to happen.
 * One that is listed but not found is recorded as damaged, so that the job is never taken for new.
 */
#include "daemon/core/admin/rebuild_job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/bitset.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/membership.h"
#include "daemon/core/cluster/summary.h"
#include "daemon/core/replica/gc.h"
#include "daemon/model/copies.h"
#include "daemon/model/task.h"

#define NOT_FOUND "a rebuild found no copy of some part"

/* What is known of the job. The catalog's own index is that of `listed`. */
struct file {
    const struct core *core;
    const struct job *job;
    const struct ledger *listed;
    Pb__JobIndex *own_index;
    const struct evidence *evidence;
    size_t count;
    bool has_changed; /* in the catalog, since the stocktaking began */
    bool archive_is_new;
    const Pb__JobIndex *chosen; /* NULL if there is none at all */
};

static const Pb__JobIndex *newest_index(const struct file *file, uint64_t origin)
{
    const Pb__JobIndex *newest =
        file->own_index && file->own_index->record->origin == origin ? file->own_index : NULL;
    for (size_t i = 0; i < file->count; i++) {
        const Pb__JobIndex *index = file->evidence[i].inventory->index;
        if (index && index->record->origin == origin &&
            (!newest || index->record->sequence > newest->record->sequence))
            newest = index;
    }
    return newest;
}

/* Of the job that the store's files belong to: without a index of its own, the catalog's. */
static const Pb__JobIndex *newest_index_for(const struct file *file,
                                            const struct evidence *evidence)
{
    const Pb__JobIndex *index =
        evidence->inventory->index ? evidence->inventory->index : file->own_index;
    return index ? newest_index(file, index->record->origin) : NULL;
}

static bool holds_data(const struct file *file, const struct evidence *evidence)
{
    const Pb__JobIndex *index = newest_index_for(file, evidence);
    return index && index->n_entries > 0 && evidence->inventory->n_checkpoints > 0;
}

static void list_places(const struct file *file, const Pb__JobIndex *of, char *text, size_t size)
{
    for (size_t i = 0; i < file->count; i++) {
        const struct evidence *evidence = &file->evidence[i];
        if (holds_data(file, evidence) && newest_index_for(file, evidence) == of)
            text_append(text, size, "%s%s", *text ? ", " : "",
                        evidence->node ? membership_name(file->core, evidence->node)
                                       : "the archive");
    }
}

static bool fail_on_namesakes(const struct file *file, const Pb__JobIndex *other,
                              struct error *error)
{
    char places[2][2 * LIMIT_NAME_BYTES] = {"", ""};
    list_places(file, file->chosen, places[0], sizeof places[0]);
    list_places(file, other, places[1], sizeof places[1]);
    return fail(
        error, ERROR_MISMATCH,
        "uid %" PRIu32
        " has two different jobs named \"%s\": one at %s on %s, and one at %s on %s; "
        "where you do not want it, move " LAYOUT_USERS "/%" PRIu32 "/" LAYOUT_JOBS "/%s away",
        file->job->uid, file->job->name,
        position_describe(file->chosen->entries[file->chosen->n_entries - 1]->position).text,
        places[0], position_describe(other->entries[other->n_entries - 1]->position).text,
        places[1], file->job->uid, file->job->key.text);
}

/* Two catalogs may each have had a job of this name. One with nothing to lose gives way. */
static bool choose_index(struct file *file, struct error *error)
{
    bool has_data = false;
    if (file->own_index)
        file->chosen = newest_index(file, file->own_index->record->origin);
    for (size_t i = 0; i < file->count; i++) {
        const struct evidence *evidence = &file->evidence[i];
        const Pb__JobIndex *newest = newest_index_for(file, evidence);
        bool leases = holds_data(file, evidence);
        if (leases && has_data && newest != file->chosen)
            return fail_on_namesakes(file, newest, error);
        if (leases || !file->chosen)
            file->chosen = newest;
        has_data |= leases;
    }
    return true;
}

static int compare_stock(const void *key, const void *item)
{
    const Pb__StoredCheckpoint *stock = *(Pb__StoredCheckpoint *const *)item;
    struct checkpoint_ref ref = checkpoint_ref_of(stock->commit->checkpoint);
    ref.generation = stock->generation;
    return checkpoint_ref_compare(key, &ref);
}

static const Pb__StoredCheckpoint *
find_stock(const struct file *file, const struct evidence *evidence, struct checkpoint_ref ref)
{
    const Pb__Inventory *inventory = evidence->inventory;
    if (evidence->node)
        ref.generation = 0;
    if (inventory->n_checkpoints == 0 ||
        (inventory->index && inventory->index->record->origin != file->chosen->record->origin))
        return NULL;
    Pb__StoredCheckpoint **place = bsearch(&ref, inventory->checkpoints, inventory->n_checkpoints,
                                           sizeof(Pb__StoredCheckpoint *), compare_stock);
    return place ? *place : NULL;
}

/* All that was found of one checkpoint. */
struct find {
    const Pb__CommitRecord *commit; /* from any manifest */
    struct copies copies;
    uint64_t bytes;
    bool archived, is_in_archive; /* all of it, and any of it */
};

static struct find gather(const struct file *file, struct checkpoint_ref ref)
{
    struct find find = {0};
    SCOPED(bitset_clear) struct bitset measured = bitset_make(part_of_shard(LIMIT_WORLD_SIZE));
    for (size_t i = 0; i < file->count; i++) {
        const struct evidence *evidence = &file->evidence[i];
        const Pb__StoredCheckpoint *stock = find_stock(file, evidence, ref);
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
        find.is_in_archive |= !evidence->node;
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
    return file->chosen == file->own_index &&
           (is_sound || (file->has_changed && listed->evictions));
}

/* Its generation stays, since nothing of that name is being removed from the new archive. */
static void leave_old_archive(const struct file *file, Pb__CommitRecord *commit)
{
    if (!file->archive_is_new || commit->archival != PB__ARCHIVAL__ARCHIVED)
        return;
    struct find find = gather(file, checkpoint_ref_of_copy(commit, true));
    copies_clear(&find.copies);
    if (find.archived || (find.is_in_archive && commit->condition != PB__CONDITION__GOOD))
        return;
    commit->archival = PB__ARCHIVAL__UNARCHIVED;
    commit->pruned = false;
    if (commit->condition == PB__CONDITION__GOOD && !is_placed(file->core, commit)) {
        commit->condition = PB__CONDITION__DAMAGED;
        free(commit->reason);
        commit->reason = memory_copy_text(NOT_FOUND);
    }
}

static void rebuild_entry(const struct file *file, const Pb__IndexEntry *kept,
                          struct ledger *ledger)
{
    struct checkpoint_ref ref = {kept->id, kept->attempt, kept->generation};
    /* A namesake's checkpoints have the same numbers. */
    bool is_listed_job =
        file->own_index && file->own_index->record->origin == file->chosen->record->origin;
    const Pb__CommitRecord *listed = is_listed_job ? ledger_find(file->listed, kept->id) : NULL;
    if (listed && stands(file, listed)) {
        array_append(ledger->commits, ledger->count, message_copy(listed));
        return;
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
    commit.has_generation = kept->has_generation;
    commit.generation = kept->generation;
    commit.pruned = kept->pruned;
    commit.has_stage = kept->has_stage;
    commit.stage = kept->stage;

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
    return ref.id > record->last_id && record_may_yet_commit(record, ref) &&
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

static void rebuild_unindexed(const struct file *file, struct ledger *ledger)
{
    scoped_memory struct checkpoint_ref *refs = NULL;
    size_t count = 0;
    for (size_t i = 0; i < file->count; i++) {
        const Pb__Inventory *inventory = file->evidence[i].inventory;
        for (size_t j = 0; j < inventory->n_checkpoints; j++)
            array_append(refs, count,
                         checkpoint_ref_of(inventory->checkpoints[j]->commit->checkpoint));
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
        /* Only what was committed goes to the archive, so there a part is enough to know of it. */
        bool whole = place(&commit, &find);
        if (!whole) {
            commit.condition = PB__CONDITION__DAMAGED;
            commit.reason = NOT_FOUND;
        }
        if (whole || find.is_in_archive) {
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

/* No index may be ahead of the record, and no directory may have a name that is given out again. */
static void outrank(Pb__JobRecord *record, const Pb__JobIndex *index)
{
    if (!index)
        return;
    const Pb__JobRecord *other = index->record;
    /* A namesake's has to be behind, so that it is replaced. */
    uint64_t least = other->sequence + (other->origin != record->origin);
    record->sequence = least > record->sequence ? least : record->sequence;
    record->attempt = other->attempt > record->attempt ? other->attempt : record->attempt;
}

bool rebuild_job(const struct core *core, const struct job *job, const struct ledger *listed,
                 const struct evidence *evidence, size_t count, int64_t since_revision,
                 struct rebuilt_job *rebuilt_job, struct error *error)
{
    Pb__JobRecord blank = MESSAGE(job_record, .format = RECORD_FORMAT, .uid = job->uid,
                                  .name = (char *)job->name, .coordinator_name = "", .sequence = 1,
                                  .fingerprint = "", .origin = core->membership->catalog);
    Pb__JobIndex no_index = MESSAGE(job_index, .record = &blank);
    struct file file = {.core = core,
                        .job = job,
                        .listed = listed,
                        .own_index = listed->record ? ledger_index(listed) : NULL,
                        .evidence = evidence,
                        .count = count,
                        .archive_is_new = rebuilt_job->archive_is_new,
                        .has_changed = listed->revision > since_revision};
    bool sound = choose_index(&file, error);
    if (!file.chosen)
        file.chosen = &no_index;

    struct ledger *ledger = &rebuilt_job->ledger;
    *ledger = (struct ledger){.record = message_copy(file.chosen->record)};
    outrank(ledger->record, file.own_index);
    for (size_t i = 0; i < count; i++)
        outrank(ledger->record, evidence[i].inventory->index);
    rebuilt_job->replaces =
        file.chosen != file.own_index || ledger->record->sequence != listed->record->sequence;

    for (size_t i = 0; sound && i < file.chosen->n_entries; i++) {
        rebuild_entry(&file, file.chosen->entries[i], ledger);
        leave_old_archive(&file, ledger->commits[i]);
    }
    if (rebuilt_job->replaces) {
        rebuild_unindexed(&file, ledger);
        ledger->record->coordinator = ledger->record->launch = 0;
        ledger->record->closed = false;
        ledger->record->rebuilt = true;
    }
    ledger->record->commit_count = (uint32_t)ledger->count;
    message_free(file.own_index);
    return sound;
}
