#include "daemon/model/ledger.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"
#include "proto/limits.h"
#include "proto/protocol.h"

#define JOB_PREFIX "jobs/%" PRIu32 "/%s/"
#define RECORD_NAME "job"

char *ledger_record_key(const struct job *job)
{
    return memory_format(JOB_PREFIX RECORD_NAME, job->uid, job->key.text);
}

char *ledger_series_prefix(const struct job *job, const char *series)
{
    return memory_format(JOB_PREFIX "series/%s%s", job->uid, job->key.text,
                         series ? layout_key(series).text : "", series ? "/" : "");
}

char *ledger_commit_key(const struct job *job, const Pb__CommitRecord *commit)
{
    scoped_memory char *prefix = ledger_series_prefix(job, commit->checkpoint->series);
    return memory_format("%s%020" PRIu64, prefix, commit->checkpoint->id);
}

static bool is_record_key(const char *key)
{
    const char *slash = strrchr(key, '/');
    return slash && strcmp(slash + 1, RECORD_NAME) == 0;
}

struct query *ledger_query(uint64_t catalog, const struct job *job)
{
    return query_new(QUERY_LIST, catalog, memory_format(JOB_PREFIX, job->uid, job->key.text));
}

struct query *ledger_query_all(uint64_t catalog, const uint32_t *uid)
{
    return query_new(QUERY_LIST, catalog,
                     uid ? memory_format("jobs/%" PRIu32 "/", *uid) : memory_copy_text("jobs/"));
}

struct query *ledger_watch_record(uint64_t catalog, const struct job *job)
{
    return query_new(QUERY_WATCH, catalog, ledger_record_key(job));
}

/* A damaged catalog says nothing about the checkpoints: they are out of reach, not lost. */
static void *read_row(const ProtobufCMessageDescriptor *type, const struct row *row,
                      struct error *error)
{
    void *message = message_unseal(type, row->value, error);
    if (!message)
        error_set(error, ERROR_UNAVAILABLE, "cannot read %s in the catalog: %s", row->key,
                  error->text);
    return message;
}

Pb__JobRecord *ledger_read_record(const struct row *row, struct error *error)
{
    return read_row(&pb__job_record__descriptor, row, error);
}

static int compare_commits(const void *left, const void *right)
{
    return COMPARE((*(Pb__CommitRecord *const *)left)->checkpoint->id,
                   (*(Pb__CommitRecord *const *)right)->checkpoint->id);
}

static bool load_rows(struct ledger *ledger, const struct row *rows, size_t count,
                      struct error *error)
{
    if (!is_record_key(rows[0].key))
        return fail(error, ERROR_UNAVAILABLE, "the catalog is damaged: %s belongs to no job",
                    rows[0].key);
    ledger->revision = rows[0].revision;
    ledger->record = ledger_read_record(&rows[0], error);
    if (!ledger->record)
        return false;

    for (size_t i = 1; i < count; i++) {
        Pb__CommitRecord *commit = read_row(&pb__commit_record__descriptor, &rows[i], error);
        if (!commit)
            return false;
        array_append(ledger->commits, ledger->count, commit);
    }
    if (ledger->count)
        qsort(ledger->commits, ledger->count, sizeof(Pb__CommitRecord *), compare_commits);
    if (ledger->count != ledger->record->commit_count)
        return fail(error, ERROR_UNAVAILABLE,
                    "the catalog is damaged: %s counts %" PRIu32 " checkpoints, but %zu are listed",
                    rows[0].key, ledger->record->commit_count, ledger->count);
    return true;
}

/* The length of "jobs/UID/KEY/". */
static size_t job_prefix_length(const char *key)
{
    size_t length = 0;
    for (int slashes = 0; key[length] && slashes < 3; length++)
        slashes += key[length] == '/';
    return length;
}

bool ledger_load_next(struct ledger *ledger, const struct query *query, size_t *next,
                      struct error *error)
{
    const struct row *first = &query->rows[*next];
    size_t prefix_length = job_prefix_length(first->key);
    size_t count = 0;
    for (; *next < query->row_count; ++*next, count++)
        if (strncmp(query->rows[*next].key, first->key, prefix_length) != 0)
            break;

    struct ledger loaded = {.catalog = query->catalog};
    if (!load_rows(&loaded, first, count, error)) {
        ledger_clear(&loaded);
        return false;
    }
    ledger_clear(ledger);
    *ledger = loaded;
    return true;
}

bool ledger_load(struct ledger *ledger, const struct query *query, struct error *error)
{
    if (query->error.code) {
        *error = query->error;
        return false;
    }
    if (query->row_count == 0) {
        ledger_clear(ledger);
        ledger->catalog = query->catalog;
        return true;
    }
    size_t next = 0;
    return ledger_load_next(ledger, query, &next, error);
}

bool ledger_check_formats(const struct query *query, struct error *error)
{
    for (size_t i = 0; i < query->row_count; i++) {
        struct error problem = {0};
        message_free(message_unseal(&pb__versioned__descriptor, query->rows[i].value, &problem));
        if (problem.code == ERROR_UNAVAILABLE)
            return fail(error, problem.code, "cannot read %s in the catalog: %s",
                        query->rows[i].key, problem.text);
    }
    return true;
}

int64_t ledger_revision(const struct query *query)
{
    return query->row_count && is_record_key(query->rows[0].key) ? query->rows[0].revision
                                                                 : REVISION_NONE;
}

void ledger_clear(struct ledger *ledger)
{
    messages_free(ledger->commits, ledger->count);
    message_free(ledger->record);
    *ledger = (struct ledger){0};
}

void ledger_take(struct ledger *to, struct ledger *from)
{
    ledger_clear(to);
    *to = *from;
    *from = (struct ledger){0};
}

bool ledger_exists(const struct ledger *ledger, const struct job *job, struct error *error)
{
    if (ledger->record && !ledger->record->removed)
        return true;
    return fail(error, ERROR_INVALID,
                "uid %" PRIu32 " has no job named \"%s\"; `epochctl jobs` shows those there are",
                job->uid, job->name);
}

bool ledger_has_room(const struct ledger *ledger, const char *series, struct error *error)
{
    size_t spare = strcmp(series, BACKUP_SERIES) == 0 ? LIMIT_SPARE_BACKUPS : 0;
    return ledger->count < LIMIT_CHECKPOINTS + spare ||
           fail(error, ERROR_NO_SPACE,
                "the job has %zu checkpoints, and the limit is %zu; remove some with `epochctl "
                "rm`, and keep fewer",
                ledger->count, LIMIT_CHECKPOINTS + spare);
}

static int compare_id(const void *key, const void *item)
{
    return COMPARE(*(const uint64_t *)key, (*(Pb__CommitRecord *const *)item)->checkpoint->id);
}

static Pb__CommitRecord **find_place(const struct ledger *ledger, uint64_t id)
{
    if (ledger->count == 0)
        return NULL;
    return bsearch(&id, ledger->commits, ledger->count, sizeof(Pb__CommitRecord *), compare_id);
}

Pb__CommitRecord *ledger_find(const struct ledger *ledger, uint64_t id)
{
    Pb__CommitRecord **place = find_place(ledger, id);
    return place ? *place : NULL;
}

Pb__CommitRecord *ledger_require(const struct ledger *ledger, uint64_t id, struct error *error)
{
    Pb__CommitRecord *commit = ledger_find(ledger, id);
    if (!commit)
        error_set(error, ERROR_INVALID,
                  "this job has no checkpoint %" PRIu64 "; `epochctl ls` shows those it has", id);
    return commit;
}

bool commit_is_in(const Pb__CommitRecord *commit, const char *series)
{
    return !series || strcmp(commit->checkpoint->series, series) == 0;
}

bool commit_check_series(const Pb__CommitRecord *commit, const char *series, struct error *error)
{
    return commit_is_in(commit, series) ||
           fail(error, ERROR_INVALID, "checkpoint %" PRIu64 " is in the series \"%s\", not \"%s\"",
                commit->checkpoint->id, commit->checkpoint->series, series);
}

struct commit_list ledger_series(const struct ledger *ledger, const char *series)
{
    struct commit_list commit_list = {0};
    for (size_t i = 0; i < ledger->count; i++)
        if (commit_is_in(ledger->commits[i], series))
            array_append(commit_list.commits, commit_list.count, ledger->commits[i]);
    return commit_list;
}

struct commit_list ledger_stage(const struct ledger *ledger, const char *series, uint32_t stage)
{
    struct commit_list commit_list = {0};
    for (size_t i = 0; i < ledger->count; i++)
        if (ledger->commits[i]->stage == stage && commit_is_in(ledger->commits[i], series))
            array_append(commit_list.commits, commit_list.count, ledger->commits[i]);
    return commit_list;
}

void commit_list_clear(struct commit_list *commit_list)
{
    free(commit_list->commits);
    *commit_list = (struct commit_list){0};
}

Pb__CommitRecord *ledger_newest_good(const struct ledger *ledger, const char *series)
{
    for (size_t i = ledger->count; i-- > 0;)
        if (ledger->commits[i]->condition == PB__CONDITION__GOOD &&
            commit_is_in(ledger->commits[i], series))
            return ledger->commits[i];
    return NULL;
}

static int compare_nodes(const void *left, const void *right)
{
    return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

/* nodes_add() would take the square of their number, on each node at each reconcile. */
static void add_holders(const Pb__CommitRecord *commit, struct nodes *nodes)
{
    size_t count = nodes->count;
    scoped_memory uint64_t *known = memory_copy(nodes->items, count * sizeof *known);
    qsort(known, count, sizeof *known, compare_nodes);
    for (size_t i = 0; i < commit->n_holdings; i++)
        if (!bsearch(&commit->holdings[i]->node, known, count, sizeof *known, compare_nodes))
            array_append(nodes->items, nodes->count, commit->holdings[i]->node);
}

void ledger_add_holders(const struct ledger *ledger, struct nodes *nodes)
{
    for (size_t i = 0; i < ledger->count; i++)
        add_holders(ledger->commits[i], nodes);
}

Pb__JobIndex *ledger_index(const struct ledger *ledger)
{
    Pb__JobIndex index = MESSAGE(job_index, .format = RECORD_FORMAT, .catalog = ledger->catalog,
                                 .record = ledger->record);
    Pb__JobIndex *made = message_copy(&index);
    for (size_t i = 0; i < ledger->count; i++) {
        const Pb__CommitRecord *commit = ledger->commits[i];
        const Pb__Checkpoint *checkpoint = commit->checkpoint;
        Pb__IndexEntry kept = MESSAGE(
            index_entry, .id = checkpoint->id, .attempt = checkpoint->attempt,
            .position = checkpoint->position, .condition = commit->condition,
            .reason = commit->reason, .archival = commit->archival, .pruned = commit->pruned,
            .series = checkpoint->series, .pinned = commit->pinned, .previous = commit->previous,
            .has_generation = commit->has_generation, .generation = commit->generation,
            .has_stage = commit->has_stage, .stage = commit->stage);
        array_append(made->entries, made->n_entries, message_copy(&kept));
    }
    return made;
}

static int compare_kept_id(const void *key, const void *item)
{
    return COMPARE(*(const uint64_t *)key, (*(Pb__IndexEntry *const *)item)->id);
}

const Pb__IndexEntry *index_find(const Pb__JobIndex *index, struct checkpoint_ref ref)
{
    Pb__IndexEntry **place = index->n_entries ? bsearch(&ref.id, index->entries, index->n_entries,
                                                        sizeof(Pb__IndexEntry *), compare_kept_id)
                                              : NULL;
    return place && (*place)->attempt == ref.attempt ? *place : NULL;
}

static void apply_put(struct ledger *ledger, const struct edit *edit)
{
    struct error error;
    if (is_record_key(edit->key)) {
        message_free(ledger->record);
        ledger->record =
            memory_require(message_unseal(&pb__job_record__descriptor, edit->value, &error));
        return;
    }
    Pb__CommitRecord *commit =
        memory_require(message_unseal(&pb__commit_record__descriptor, edit->value, &error));
    Pb__CommitRecord **place = find_place(ledger, commit->checkpoint->id);
    if (place) {
        message_free(*place);
        *place = commit;
    } else {
        array_append(ledger->commits, ledger->count, commit);
    }
}

static void apply_deletions(struct ledger *ledger, const struct job *job, const struct query *swap)
{
    size_t kept = 0;
    for (size_t i = 0; i < ledger->count; i++) {
        char *key = ledger_commit_key(job, ledger->commits[i]);
        bool deleted = false;
        for (size_t j = 0; j < swap->edit_count; j++)
            deleted |= swap->edits[j].kind != EDIT_PUT && edit_covers(&swap->edits[j], key);
        free(key);
        if (deleted)
            message_free(ledger->commits[i]);
        else
            ledger->commits[kept++] = ledger->commits[i];
    }
    ledger->count = kept;
}

void ledger_apply(struct ledger *ledger, const struct job *job, const struct query *swap)
{
    for (size_t i = 0; i < swap->edit_count; i++)
        if (swap->edits[i].kind == EDIT_PUT)
            apply_put(ledger, &swap->edits[i]);
    if (ledger->count != ledger->record->commit_count)
        apply_deletions(ledger, job, swap);
    ledger->revision = swap->revision;
}

const Pb__Series *record_series(const Pb__JobRecord *record, const char *name)
{
    static const Pb__Series unknown = PB__SERIES__INIT;
    for (size_t i = 0; record && i < record->n_series; i++)
        if (strcmp(record->series[i]->name, name) == 0)
            return record->series[i];
    return &unknown;
}

bool record_was_finished_by(const Pb__JobRecord *record, uint64_t launch)
{
    return record->finished && record->finished_launch == launch;
}

bool fingerprints_conflict(const char *a, const char *b)
{
    return *a && *b && strcmp(a, b) != 0;
}

bool record_accepts(const Pb__JobRecord *record, const Pb__Join *join, struct error *error)
{
    if (join->resume)
        return (record && record->launch == join->resume->launch) ||
               fail(error, ERROR_FENCED,
                    "this launch was superseded by a newer one or by an operator, and can change "
                    "nothing more; let this worker exit");
    if (!record || join->fresh || !fingerprints_conflict(record->fingerprint, join->fingerprint))
        return true;
    return fail(error, ERROR_MISMATCH,
                "this job's checkpoints have the fingerprint \"%s\", not \"%s\"; to start over, "
                "join with fresh=True or under another name; to adopt them, join with no "
                "fingerprint and save once",
                record->fingerprint, join->fingerprint);
}

bool record_may_yet_commit(const Pb__JobRecord *record, struct checkpoint_ref ref)
{
    return ref.attempt > record->attempt ||
           (ref.attempt == record->attempt && ref.id > record->last_id && !record->closed);
}
