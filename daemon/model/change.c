#include "daemon/model/change.h"

#include <string.h>

#include "common/scope.h"
#include "daemon/model/copies.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"
#include "proto/limits.h"
#include "proto/protocol.h"

/* Far more than the changes that any node can know of and a rebuild not. */
#define SEQUENCE_LEAP (UINT64_C(1) << 32)

void change_begin(struct change *change, const struct job *job, const struct ledger *ledger)
{
    Pb__JobRecord first =
        MESSAGE(job_record, .format = RECORD_FORMAT, .uid = job->uid, .name = (char *)job->name,
                .fingerprint = "", .origin = ledger->catalog);
    *change = (struct change){
        .job = job,
        .ledger = ledger,
        .record = ledger->record ? *ledger->record : first,
        .query = query_new(QUERY_SWAP, ledger->catalog, ledger_record_key(job)),
    };
    change->query->revision = ledger->revision;
    change->record.sequence += !change->record.rebuilt;
}

void change_make_final(struct change *change)
{
    change->record.sequence += change->record.rebuilt ? SEQUENCE_LEAP : 0;
    change->record.rebuilt = false;
    change->is_final = true;
}

void change_put(struct change *change, const Pb__CommitRecord *commit)
{
    if (!ledger_find(change->ledger, commit->checkpoint->id))
        change->record.commit_count++;
    query_add_edit(change->query, (struct edit){.kind = EDIT_PUT,
                                                .key = ledger_commit_key(change->job, commit),
                                                .value = message_seal(commit)});
}

void change_put_with_copies(struct change *change, const Pb__CommitRecord *commit,
                            struct copies *more)
{
    Pb__CommitRecord changed = *commit;
    copies_add_holdings(more, commit->holdings, commit->n_holdings);
    copies_sort(more);
    copies_put_in(more, &changed);
    change_put(change, &changed);
    messages_free(changed.holdings, changed.n_holdings);
}

void change_set_condition(struct change *change, const Pb__CommitRecord *commit,
                          Pb__Condition condition, const char *reason)
{
    Pb__CommitRecord changed = *commit;
    changed.condition = condition;
    changed.reason = (char *)reason;
    change_put(change, &changed);
}

void change_set_archival(struct change *change, const Pb__CommitRecord *commit,
                         Pb__Archival archival)
{
    Pb__CommitRecord changed = *commit;
    changed.archival = archival;
    if (archival == PB__ARCHIVAL__UNARCHIVED && commit->archival != archival) {
        changed.has_generation = true;
        changed.generation++;
    }
    if (changed.pruned && archival == PB__ARCHIVAL__UNARCHIVED)
        change_delete(change, commit);
    else
        change_put(change, &changed);
}

void change_prune(struct change *change, const Pb__CommitRecord *commit)
{
    Pb__CommitRecord pruned = *commit;
    pruned.pruned = true;
    pruned.n_holdings = 0;
    change_set_archival(change, &pruned, commit->archival);
}

void change_delete(struct change *change, const Pb__CommitRecord *commit)
{
    change->record.commit_count--;
    query_add_edit(change->query, (struct edit){.kind = EDIT_DELETE,
                                                .key = ledger_commit_key(change->job, commit)});
}

/* One that this change has deleted. */
static void put_back(struct change *change, const Pb__CommitRecord *commit, const char *series)
{
    Pb__Checkpoint checkpoint = *commit->checkpoint;
    checkpoint.series = (char *)series;
    Pb__CommitRecord moved = *commit;
    moved.checkpoint = &checkpoint;
    moved.previous = 0;
    change_put(change, &moved);
    change->record.commit_count++;
}

void change_move(struct change *change, const Pb__CommitRecord *commit, const char *series)
{
    change_delete(change, commit);
    put_back(change, commit, series);
}

void change_discard(struct change *change, const Pb__CommitRecord *commit)
{
    if (commit->pinned)
        change_move(change, commit, PINNED_SERIES);
    else
        change_delete(change, commit);
}

Pb__Series *change_series(struct change *change, const char *name)
{
    Pb__JobRecord *record = &change->record;
    const Pb__Series *known = record_series(record, name);
    size_t count = 0;
    for (size_t i = 0; i < record->n_series && count < LIMIT_SERIES; i++)
        if (record->series[i] != known)
            change->all_series[count++] = record->series[i];
    change->series = *known;
    change->series.name = (char *)name;
    if (count < LIMIT_SERIES)
        change->all_series[count++] = &change->series;
    record->series = change->all_series;
    record->n_series = count;
    return &change->series;
}

static void delete_commits(struct change *change, const char *series)
{
    change_make_final(change);
    query_add_edit(change->query, (struct edit){.kind = EDIT_DELETE_PREFIX,
                                                .key = ledger_series_prefix(change->job, series)});
    for (size_t i = 0; i < change->ledger->count; i++)
        change->record.commit_count -= commit_is_in(change->ledger->commits[i], series);
}

void change_clear_series(struct change *change, const char *series)
{
    delete_commits(change, series);
    for (size_t i = 0; i < change->ledger->count; i++)
        if (change->ledger->commits[i]->pinned && commit_is_in(change->ledger->commits[i], series))
            put_back(change, change->ledger->commits[i], PINNED_SERIES);
}

void change_delete_backup(struct change *change)
{
    change_clear_series(change, BACKUP_SERIES);
    SCOPED(commit_list_clear)
    struct commit_list finals = ledger_series(change->ledger, FINAL_SERIES);
    if (finals.count > 0)
        change_clear_series(change, FINAL_SERIES);
    change->record.clean_exit = NULL;
    change->record.begun = NULL;
}

void change_remove_series(struct change *change, const char *series)
{
    delete_commits(change, series);
    Pb__JobRecord *record = &change->record;
    size_t count = 0;
    for (size_t i = 0; series && i < record->n_series && count < LIMIT_SERIES; i++)
        if (strcmp(record->series[i]->name, series) != 0)
            change->all_series[count++] = record->series[i];
    record->series = change->all_series;
    record->n_series = count;
}

bool change_has_room(const struct change *change)
{
    /* The last edit is the job's record. */
    return change->query->edit_count < QUERY_MAX_EDITS - 1;
}

/* A rebuild finds a commit by its manifests, but looks for none after a job's end. */
bool change_needs_index(const struct change *change)
{
    const Pb__JobRecord *before = change->ledger->record;
    return change->is_final && (before->finished || before->last_id == change->record.last_id);
}

struct query *change_finish(struct change *change)
{
    if (change->record.commit_count == 0)
        change->record.fingerprint = "";
    query_add_edit(change->query, (struct edit){.kind = EDIT_PUT,
                                                .key = ledger_record_key(change->job),
                                                .value = message_seal(&change->record)});
    return change->query;
}
