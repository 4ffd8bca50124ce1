#include "daemon/model/ledger.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/ids.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/model/commit_list.h"
#include "daemon/model/holders.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"
#include "proto/limits.h"
#include "proto/protocol.h"

#define JOB_PREFIX "jobs/%" PRIu32 "/%s/"
#define RECORD_NAME "job"

enum {
    JOB_PREFIX_COMPONENTS = 3
};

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

struct query *ledger_query_by_key(uint64_t catalog, const char *key)
{
    int length = (int)key_prefix_length(key, JOB_PREFIX_COMPONENTS);
    return query_new(QUERY_LIST, catalog, memory_format("%.*s", length, key));
}

struct query *ledger_query_revisions(uint64_t catalog)
{
    struct query *query = ledger_query_all(catalog, NULL);
    query->group_depth = JOB_PREFIX_COMPONENTS;
    return query;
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

    /* The rows are by series, and it is quick to put only the newest. */
    scoped_memory Pb__CommitRecord **commits = memory_zeroed(count, sizeof(Pb__CommitRecord *));
    size_t read = 0;
    while (read < count - 1 &&
           (commits[read] = read_row(&pb__commit_record__descriptor, &rows[read + 1], error)))
        read++;
    qsort(commits, read, sizeof(Pb__CommitRecord *), compare_commits);
    for (size_t i = 0; i < read; i++)
        ledger_put(ledger, commits[i]);
    if (read < count - 1)
        return false;
    if (ledger->count != ledger->record->commit_count)
        return fail(error, ERROR_UNAVAILABLE,
                    "the catalog is damaged: %s counts %" PRIu32 " checkpoints, but %zu are listed",
                    rows[0].key, ledger->record->commit_count, ledger->count);
    return true;
}

bool ledger_load_next(struct ledger *ledger, const struct query *query, size_t *next,
                      struct error *error)
{
    const struct row *first = &query->rows[*next];
    size_t prefix_length = key_prefix_length(first->key, JOB_PREFIX_COMPONENTS);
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
    for (size_t i = 0; i < ledger->series_count; i++)
        commit_list_clear(&ledger->series[i]);
    free(ledger->series);
    holders_clear(&ledger->holders);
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

static struct commit_list all_of(const struct ledger *ledger)
{
    return (struct commit_list){ledger->commits, ledger->count};
}

Pb__CommitRecord *ledger_find(const struct ledger *ledger, uint64_t id)
{
    struct commit_list all = all_of(ledger);
    return commit_list_find(&all, id);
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

/* Returns series_count if it has no checkpoint in that one. */
static size_t place_of_series(const struct ledger *ledger, const char *name)
{
    size_t place = 0;
    while (place < ledger->series_count && !commit_is_in(ledger->series[place].commits[0], name))
        place++;
    return place;
}

/* The ledger's own list. */
static struct commit_list view_series(const struct ledger *ledger, const char *name)
{
    if (!name)
        return all_of(ledger);
    size_t place = place_of_series(ledger, name);
    return place < ledger->series_count ? ledger->series[place] : (struct commit_list){0};
}

struct commit_list ledger_series(const struct ledger *ledger, const char *series)
{
    struct commit_list view = view_series(ledger, series);
    struct commit_list commit_list = {0};
    for (size_t i = 0; i < view.count; i++)
        array_append(commit_list.commits, commit_list.count, view.commits[i]);
    return commit_list;
}

struct commit_list ledger_stage(const struct ledger *ledger, const char *series, uint32_t stage)
{
    struct commit_list view = view_series(ledger, series);
    struct commit_list commit_list = {0};
    for (size_t i = 0; i < view.count; i++)
        if (view.commits[i]->stage == stage)
            array_append(commit_list.commits, commit_list.count, view.commits[i]);
    return commit_list;
}

Pb__CommitRecord *ledger_newest_good(const struct ledger *ledger, const char *series)
{
    struct commit_list view = view_series(ledger, series);
    for (size_t i = view.count; i-- > 0;)
        if (view.commits[i]->condition == PB__CONDITION__GOOD)
            return view.commits[i];
    return NULL;
}

void ledger_add_holders(const struct ledger *ledger, struct nodes *nodes)
{
    for (size_t i = 0; i < ledger->holders.count; i++)
        nodes_add(nodes, ledger->holders.items[i].node);
}

void ledger_drop(struct ledger *ledger, const struct ids *ids)
{
    struct commit_list dropped = {0};
    for (size_t i = 0; i < ids->count; i++) {
        Pb__CommitRecord *commit = ledger_find(ledger, ids->items[i]);
        if (!commit)
            continue;
        holders_remove(&ledger->holders, commit);
        array_append(dropped.commits, dropped.count, commit);
    }
    struct commit_list all = all_of(ledger);
    commit_list_remove(&all, ids);
    ledger->count = all.count;
    for (size_t i = ledger->series_count; i-- > 0;) {
        commit_list_remove(&ledger->series[i], ids);
        if (ledger->series[i].count > 0)
            continue;
        commit_list_clear(&ledger->series[i]);
        ledger->series[i] = ledger->series[--ledger->series_count];
    }
    messages_free(dropped.commits, dropped.count);
}

void ledger_put(struct ledger *ledger, Pb__CommitRecord *commit)
{
    uint64_t id = commit->checkpoint->id;
    if (ledger_find(ledger, id))
        ledger_drop(ledger, &(struct ids){&id, 1});
    struct commit_list all = all_of(ledger);
    commit_list_insert(&all, commit);
    ledger->commits = all.commits;
    ledger->count = all.count;
    size_t place = place_of_series(ledger, commit->checkpoint->series);
    if (place == ledger->series_count)
        array_append(ledger->series, ledger->series_count, (struct commit_list){0});
    commit_list_insert(&ledger->series[place], commit);
    holders_add(&ledger->holders, commit);
}

static void add_deleted(const struct ledger *ledger, const struct job *job, const struct edit *edit,
                        struct ids *deleted)
{
    uint64_t id;
    if (edit->kind == EDIT_DELETE && text_to_number(strrchr(edit->key, '/') + 1, UINT64_MAX, &id))
        ids_add(deleted, id);
    for (size_t i = 0; edit->kind == EDIT_DELETE_PREFIX && i < ledger->count; i++) {
        scoped_memory char *key = ledger_commit_key(job, ledger->commits[i]);
        if (edit_covers(edit, key))
            ids_add(deleted, ledger->commits[i]->checkpoint->id);
    }
}

static void apply_put(struct ledger *ledger, const struct edit *edit, struct ids *changed)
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
    ids_add(changed, commit->checkpoint->id);
    ledger_put(ledger, commit);
}

/* Deletions come first, since a checkpoint that moves to another series is deleted and put. */
struct ids ledger_apply(struct ledger *ledger, const struct job *job, const struct query *swap)
{
    struct ids changed = {0};
    for (size_t i = 0; i < swap->edit_count; i++)
        add_deleted(ledger, job, &swap->edits[i], &changed);
    ledger_drop(ledger, &changed);
    for (size_t i = 0; i < swap->edit_count; i++)
        if (swap->edits[i].kind == EDIT_PUT)
            apply_put(ledger, &swap->edits[i], &changed);
    ledger->revision = swap->revision;
    return changed;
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
