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

#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/bitset.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/cluster/summary.h"
#include "daemon/core/state/state.h"
#include "daemon/model/copies.h"
#include "daemon/model/index.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "proto/limits.h"

#define NOT_FOUND "a rebuild found no copy of some part"

/* What is known of the job. The catalog's own index is that of `listed`. */
struct findings {
    const struct core *core;
    const struct job *job;
    const struct ledger *listed;
    Pb__JobIndex *own_index;
    const struct store_report *reports;
    size_t count;
    bool has_changed; /* in the catalog, since the inventory began */
    bool archive_is_new;
    const Pb__JobIndex *chosen; /* NULL if there is none at all */
};

static const Pb__JobIndex *newest_index(const struct findings *findings, uint64_t origin)
{
    const Pb__JobIndex *newest =
        findings->own_index && findings->own_index->record->origin == origin ? findings->own_index
                                                                             : NULL;
    for (size_t i = 0; i < findings->count; i++) {
        const Pb__JobIndex *index = findings->reports[i].inventory->index;
        if (index && index->record->origin == origin &&
            (!newest || index->record->sequence > newest->record->sequence))
            newest = index;
    }
    return newest;
}

/* Of the job that the store's files belong to: without an index of its own, the catalog's. */
static const Pb__JobIndex *newest_index_for(const struct findings *findings,
                                            const struct store_report *report)
{
    const Pb__JobIndex *index =
        report->inventory->index ? report->inventory->index : findings->own_index;
    return index ? newest_index(findings, index->record->origin) : NULL;
}

static bool holds_data(const struct findings *findings, const struct store_report *report)
{
    const Pb__JobIndex *index = newest_index_for(findings, report);
    return index && index->n_entries > 0 && report->inventory->n_checkpoints > 0;
}

static void list_places(const struct findings *findings, const Pb__JobIndex *of, char *text,
                        size_t size)
{
    for (size_t i = 0; i < findings->count; i++) {
        const struct store_report *report = &findings->reports[i];
        if (holds_data(findings, report) && newest_index_for(findings, report) == of)
            text_append(text, size, "%s%s", *text ? ", " : "",
                        report->node ? peer_name(findings->core, report->node) : "the archive");
    }
}

static bool fail_on_name_clash(const struct findings *findings, const Pb__JobIndex *other,
                               struct error *error)
{
    char places[2][2 * LIMIT_NAME_BYTES] = {"", ""};
    list_places(findings, findings->chosen, places[0], sizeof places[0]);
    list_places(findings, other, places[1], sizeof places[1]);
    return fail(
        error, ERROR_MISMATCH,
        "uid %" PRIu32
        " has two different jobs named \"%s\": one at %s on %s, and one at %s on %s; "
        "where you do not want it, move " LAYOUT_USERS "/%" PRIu32 "/" LAYOUT_JOBS "/%s away",
        findings->job->uid, findings->job->name,
        position_describe(findings->chosen->entries[findings->chosen->n_entries - 1]->position)
            .text,
        places[0], position_describe(other->entries[other->n_entries - 1]->position).text,
        places[1], findings->job->uid, findings->job->key.text);
}

/* Two catalogs may each have had a job of this name. One with nothing to lose gives way. */
static bool choose_index(struct findings *findings, struct error *error)
{
    bool has_data = false;
    if (findings->own_index)
        findings->chosen = newest_index(findings, findings->own_index->record->origin);
    for (size_t i = 0; i < findings->count; i++) {
        const struct store_report *report = &findings->reports[i];
        const Pb__JobIndex *newest = newest_index_for(findings, report);
        bool has_own_data = holds_data(findings, report);
        if (has_own_data && has_data && newest != findings->chosen)
            return fail_on_name_clash(findings, newest, error);
        if (has_own_data || !findings->chosen)
            findings->chosen = newest;
        has_data |= has_own_data;
    }
    return true;
}

static int compare_stored(const void *key, const void *item)
{
    const Pb__StoredCheckpoint *stored = *(Pb__StoredCheckpoint *const *)item;
    struct checkpoint_ref ref = checkpoint_ref_of(stored->commit->checkpoint);
    ref.generation = stored->generation;
    return checkpoint_ref_compare(key, &ref);
}

static const Pb__StoredCheckpoint *find_stored(const struct findings *findings,
                                               const struct store_report *report,
                                               struct checkpoint_ref ref)
{
    const Pb__Inventory *inventory = report->inventory;
    if (report->node)
        ref.generation = 0;
    if (inventory->n_checkpoints == 0 ||
        (inventory->index && inventory->index->record->origin != findings->chosen->record->origin))
        return NULL;
    Pb__StoredCheckpoint **place = bsearch(&ref, inventory->checkpoints, inventory->n_checkpoints,
                                           sizeof(Pb__StoredCheckpoint *), compare_stored);
    return place ? *place : NULL;
}

/* All that was found of one checkpoint. */
struct found_parts {
    const Pb__CommitRecord *commit; /* from any manifest */
    struct copies copies;
    uint64_t bytes;
    bool archived, is_in_archive; /* all of it, and any of it */
};

static struct found_parts gather(const struct findings *findings, struct checkpoint_ref ref)
{
    struct found_parts found = {0};
    SCOPED(bitset_clear) struct bitset measured = bitset_make(part_of_shard(LIMIT_WORLD_SIZE));
    for (size_t i = 0; i < findings->count; i++) {
        const struct store_report *report = &findings->reports[i];
        const Pb__StoredCheckpoint *stored = find_stored(findings, report, ref);
        if (!stored)
            continue;
        found.commit = stored->commit;
        for (size_t j = 0; j < stored->n_parts; j++)
            found.bytes += bitset_add(&measured, stored->parts[j]) ? stored->bytes[j] : 0;
        SCOPED(numbers_clear) struct numbers parts = commit_parts(stored->commit);
        if (report->node)
            copies_add(&found.copies, report->node, stored->parts, stored->n_parts);
        else
            found.archived = stored->n_parts == parts.count;
        found.is_in_archive |= !report->node;
    }
    return found;
}

/* Gives the commit its holdings, for messages_free(), and says whether it is whole. */
static bool place(Pb__CommitRecord *commit, struct found_parts *found)
{
    copies_add_holdings(&found->copies, commit->holdings, commit->n_holdings);
    copies_sort(&found->copies);
    copies_put_in(commit->pruned ? &(struct copies){0} : &found->copies, commit);
    copies_clear(&found->copies);
    commit->bytes = commit->bytes > found->bytes ? commit->bytes : found->bytes;
    if (found->archived)
        commit->archival = PB__ARCHIVAL__ARCHIVED;
    return found->archived || commit_fewest_copies(commit) > 0;
}

/* Whether the record, by itself, has a place for every part. */
static bool is_placed(const struct core *core, const Pb__CommitRecord *commit)
{
    return summary_extant_copies(core, commit) > 0 || commit->archival == PB__ARCHIVAL__ARCHIVED;
}

/*
 * The stored was taken before the ledger was read, while copies came and went. So where the catalog
 * has lost nothing, it knows better. So it does if a copy that was found may have been evicted
 * since.
 */
static bool keeps_listed(const struct findings *findings, const Pb__CommitRecord *listed)
{
    bool is_intact = !findings->listed->record->rebuilt &&
                     listed->condition != PB__CONDITION__DAMAGED &&
                     is_placed(findings->core, listed);
    return findings->chosen == findings->own_index &&
           (is_intact || (findings->has_changed && listed->evictions));
}

/* Its generation stays, since nothing of that name is being removed from the new archive. */
static void leave_old_archive(const struct findings *findings, Pb__CommitRecord *commit)
{
    if (!findings->archive_is_new || commit->archival != PB__ARCHIVAL__ARCHIVED)
        return;
    struct found_parts found = gather(findings, checkpoint_ref_of_copy(commit, true));
    copies_clear(&found.copies);
    if (found.archived || (found.is_in_archive && commit->condition != PB__CONDITION__GOOD))
        return;
    commit->archival = PB__ARCHIVAL__UNARCHIVED;
    commit->pruned = false;
    if (commit->condition == PB__CONDITION__GOOD && !is_placed(findings->core, commit)) {
        commit->condition = PB__CONDITION__DAMAGED;
        free(commit->reason);
        commit->reason = memory_copy_text(NOT_FOUND);
    }
}

static void rebuild_entry(const struct findings *findings, const Pb__IndexEntry *entry,
                          struct ledger *ledger)
{
    struct checkpoint_ref ref = {entry->id, entry->attempt, entry->generation};
    /* The checkpoints of another job of this name have the same numbers. */
    bool is_listed_job = findings->own_index &&
                         findings->own_index->record->origin == findings->chosen->record->origin;
    const Pb__CommitRecord *listed =
        is_listed_job ? ledger_find(findings->listed, entry->id) : NULL;
    if (listed && keeps_listed(findings, listed)) {
        ledger_put(ledger, message_copy(listed));
        return;
    }
    struct found_parts found = gather(findings, ref);
    bool is_known =
        listed && listed->checkpoint->attempt == ref.attempt && listed->checkpoint->created_ms != 0;
    Pb__Checkpoint unknown =
        MESSAGE(checkpoint, .id = ref.id, .attempt = ref.attempt, .position = entry->position,
                .world_size = ledger->record->world_size, .fingerprint = "");
    Pb__CommitRecord commit =
        MESSAGE(commit_record, .format = RECORD_FORMAT, .checkpoint = &unknown,
                .parts = {1, &(uint8_t){1U << CHIEF_PART}}, .copies = 1);
    if (is_known || found.commit)
        commit = is_known ? *listed : *found.commit;
    Pb__Checkpoint checkpoint = *commit.checkpoint;
    checkpoint.series = entry->series;
    commit.checkpoint = &checkpoint;
    commit.pinned = entry->pinned;
    commit.previous = entry->previous;
    commit.condition = entry->condition;
    commit.reason = entry->reason;
    commit.archival = entry->archival;
    commit.has_generation = entry->has_generation;
    commit.generation = entry->generation;
    commit.pruned = entry->pruned;
    commit.has_stage = entry->has_stage;
    commit.stage = entry->stage;

    bool whole = place(&commit, &found);
    if (!whole && commit.condition == PB__CONDITION__GOOD) {
        commit.condition = PB__CONDITION__DAMAGED;
        commit.reason = NOT_FOUND;
    } else if (whole && strcmp(commit.reason, NOT_FOUND) == 0) {
        commit.condition = PB__CONDITION__GOOD;
        commit.reason = "";
    }
    ledger_put(ledger, message_copy(&commit));
    messages_free(commit.holdings, commit.n_holdings);
}

/* Of two with one id, that of the later attempt comes first. */
static int compare_refs(const void *left, const void *right)
{
    const struct checkpoint_ref *a = left;
    const struct checkpoint_ref *b = right;
    return a->id != b->id ? COMPARE(a->id, b->id) : COMPARE(b->attempt, a->attempt);
}

static bool is_newer_than_index(const Pb__JobRecord *record, struct checkpoint_ref ref)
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

static void rebuild_unindexed(const struct findings *findings, struct ledger *ledger)
{
    scoped_memory struct checkpoint_ref *refs = NULL;
    size_t count = 0;
    for (size_t i = 0; i < findings->count; i++) {
        const Pb__Inventory *inventory = findings->reports[i].inventory;
        for (size_t j = 0; j < inventory->n_checkpoints; j++)
            array_append(refs, count,
                         checkpoint_ref_of(inventory->checkpoints[j]->commit->checkpoint));
    }
    if (count)
        qsort(refs, count, sizeof *refs, compare_refs);

    Pb__JobRecord *record = ledger->record;
    for (size_t i = 0; i < count; i++) {
        record->attempt = refs[i].attempt > record->attempt ? refs[i].attempt : record->attempt;
        if (!is_newer_than_index(findings->chosen->record, refs[i]) ||
            ledger_find(ledger, refs[i].id))
            continue;
        struct found_parts found = gather(findings, refs[i]);
        if (!found.commit)
            continue;
        Pb__CommitRecord commit = *found.commit;
        /* Only what was committed goes to the archive, so there a part is enough to know of it. */
        bool whole = place(&commit, &found);
        if (!whole) {
            commit.condition = PB__CONDITION__DAMAGED;
            commit.reason = NOT_FOUND;
        }
        if (whole || found.is_in_archive) {
            ledger_put(ledger, message_copy(&commit));
            record->last_id = refs[i].id > record->last_id ? refs[i].id : record->last_id;
            record->finished = record->removed = false;
            note_in_series(record, ledger_find(ledger, refs[i].id));
            free(record->fingerprint);
            record->fingerprint = memory_copy_text(commit.checkpoint->fingerprint);
        }
        messages_free(commit.holdings, commit.n_holdings);
    }
}

/* No index may be ahead of the record, and no directory may have a name that is given out again. */
static void raise_counters(Pb__JobRecord *record, const Pb__JobIndex *index)
{
    if (!index)
        return;
    const Pb__JobRecord *other = index->record;
    /* That of another job of this name has to be behind, so that it is replaced. */
    uint64_t least = other->sequence + (other->origin != record->origin);
    record->sequence = least > record->sequence ? least : record->sequence;
    record->attempt = other->attempt > record->attempt ? other->attempt : record->attempt;
}

bool rebuild_job(const struct core *core, const struct job *job, const struct ledger *listed,
                 const struct store_report *reports, size_t count, int64_t since_revision,
                 struct rebuilt_job *rebuilt_job, struct error *error)
{
    Pb__JobRecord blank = MESSAGE(job_record, .format = RECORD_FORMAT, .uid = job->uid,
                                  .name = (char *)job->name, .coordinator_name = "", .sequence = 1,
                                  .fingerprint = "", .origin = core->membership->catalog);
    Pb__JobIndex no_index = MESSAGE(job_index, .record = &blank);
    struct findings findings = {.core = core,
                                .job = job,
                                .listed = listed,
                                .own_index = listed->record ? index_of(listed) : NULL,
                                .reports = reports,
                                .count = count,
                                .archive_is_new = rebuilt_job->archive_is_new,
                                .has_changed = listed->revision > since_revision};
    bool chosen = choose_index(&findings, error);
    if (!findings.chosen)
        findings.chosen = &no_index;

    struct ledger *ledger = &rebuilt_job->ledger;
    *ledger = (struct ledger){.record = message_copy(findings.chosen->record)};
    raise_counters(ledger->record, findings.own_index);
    for (size_t i = 0; i < count; i++)
        raise_counters(ledger->record, reports[i].inventory->index);
    rebuilt_job->replaces = findings.chosen != findings.own_index ||
                            ledger->record->sequence != listed->record->sequence;

    for (size_t i = 0; chosen && i < findings.chosen->n_entries; i++) {
        rebuild_entry(&findings, findings.chosen->entries[i], ledger);
        leave_old_archive(&findings, ledger_find(ledger, findings.chosen->entries[i]->id));
    }
    if (rebuilt_job->replaces) {
        rebuild_unindexed(&findings, ledger);
        ledger->record->coordinator = ledger->record->launch = 0;
        ledger->record->closed = false;
        ledger->record->rebuilt = true;
    }
    ledger->record->commit_count = (uint32_t)ledger->count;
    message_free(findings.own_index);
    return chosen;
}
