/*
 * The journal is a rollback journal that persists, not a write-ahead log. Between changes the one
 * file is then the whole catalog, so it cannot lose commits by being parted from its log; and a
 * change that needs no new pages, such as deleting a backup, works on a full disk. The commit point
 * is a synced write to the journal's header. If the journal were deleted instead, that point would
 * be an unlink, which `synchronous = FULL` does not sync.
 */
#include "daemon/catalog/database.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/scope.h"
#include "daemon/io/log.h"
#include "daemon/model/membership.h"

#define scoped_statement SCOPED(finalize) sqlite3_stmt *

/* Keys are blobs, which sort by bytes. No UTF-8 has 0xff, so it follows all with the prefix. */
#define HAS_PREFIX "key >= ?1 AND key < CAST(?1 || x'ff' AS BLOB)"

enum {
    DATABASE_FORMAT = 1,
    /* For an operator who is reading the file. */
    BUSY_WAIT_MS = 5000,
};

static const char schema[] =
    "BEGIN;"
    "CREATE TABLE entries (key BLOB PRIMARY KEY, value BLOB NOT NULL, revision INTEGER NOT NULL)"
    "  WITHOUT ROWID;"
    "CREATE TABLE clock (revision INTEGER NOT NULL);"
    "INSERT INTO clock VALUES (0);"
    "PRAGMA user_version = 1;"
    "COMMIT;";

static void finalize(sqlite3_stmt **statement)
{
    sqlite3_finalize(*statement);
}

static bool failed(sqlite3 *database, struct error *error)
{
    int code = sqlite3_errcode(database);
    int errnum =
        code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? sqlite3_system_errno(database) : 0;
    const char *path = sqlite3_db_filename(database, "main");
    if (sqlite3_extended_errcode(database) == SQLITE_READONLY_DBMOVED || errnum == ENOENT)
        error_set(error, ERROR_LOST, "the catalog %s was moved or replaced while in use", path);
    else if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR)
        error_set(error, ERROR_LOST, "the catalog %s is damaged: %s", path,
                  sqlite3_errmsg(database));
    else if (errnum)
        error_set_system(error, errnum, "the catalog %s: %s", path, sqlite3_errmsg(database));
    else
        error_set(error, code == SQLITE_FULL ? ERROR_NO_SPACE : ERROR_UNAVAILABLE,
                  "the catalog %s: %s", path, sqlite3_errmsg(database));
    return false;
}

static bool execute(sqlite3 *database, const char *sql, struct error *error)
{
    return sqlite3_exec(database, sql, NULL, NULL, NULL) == SQLITE_OK || failed(database, error);
}

/* Returns NULL on failure, which the step that follows then reports. */
static sqlite3_stmt *prepare(sqlite3 *database, const char *sql, const char *key)
{
    sqlite3_stmt *statement = NULL;
    if (sqlite3_prepare_v2(database, sql, -1, &statement, NULL) == SQLITE_OK && key)
        sqlite3_bind_blob(statement, 1, key, (int)strlen(key), SQLITE_STATIC);
    return statement;
}

static bool step_to(sqlite3 *database, sqlite3_stmt *statement, int expected, struct error *error)
{
    return (statement && sqlite3_step(statement) == expected) || failed(database, error);
}

static bool select_number(sqlite3 *database, const char *sql, const char *key, int64_t *number,
                          struct error *error)
{
    scoped_statement statement = prepare(database, sql, key);
    if (!step_to(database, statement, SQLITE_ROW, error))
        return false;
    *number = sqlite3_column_int64(statement, 0);
    return true;
}

/* A job's damaged rows are rebuilt alone, but no node can do anything without these. */
static bool check_contents(sqlite3 *database, const char *path, struct error *error)
{
    int64_t is_ahead;
    if (!select_number(database,
                       "SELECT count(*) FROM clock WHERE revision >= "
                       "(SELECT coalesce(max(revision), 0) FROM entries WHERE length(value) >= 0)",
                       NULL, &is_ahead, error))
        return false;
    struct query *query = membership_query();
    database_answer(database, query);
    bool is_sound = is_ahead && !membership_is_damaged(query);
    *error = query->error;
    query_free(query);
    return !error->code && (is_sound || fail(error, ERROR_LOST, "the catalog %s is damaged", path));
}

static bool set_up(sqlite3 *database, const char *path, struct error *error)
{
    int64_t format;
    int64_t sound;
    sqlite3_busy_timeout(database, BUSY_WAIT_MS);
    if (!select_number(database, "PRAGMA user_version", NULL, &format, error))
        return false;
    if (format > DATABASE_FORMAT)
        return fail(error, ERROR_INVALID,
                    "the catalog %s has format %jd, and this epochd knows up to %d; upgrade epochd",
                    path, (intmax_t)format, DATABASE_FORMAT);
    /* The quick check would miss a damaged key, which hides its neighbours from a search. */
    if (!select_number(database, "SELECT integrity_check = 'ok' FROM pragma_integrity_check", NULL,
                       &sound, error))
        return false;
    if (!sound)
        return fail(error, ERROR_LOST, "the catalog %s is damaged", path);
    return execute(database, "PRAGMA journal_mode = PERSIST; PRAGMA synchronous = FULL", error) &&
           (format == DATABASE_FORMAT || execute(database, schema, error)) &&
           check_contents(database, path, error);
}

/* SQLite follows links first, and would say only that it is unable to open the file. */
static bool check_length(const char *path, struct error *error)
{
    scoped_memory char *resolved = realpath(path, NULL);
    size_t length = strlen(resolved ? resolved : path);
    size_t most = (size_t)sqlite3_vfs_find(NULL)->mxPathname - strlen("-journal");
    return length <= most ||
           fail(error, ERROR_INVALID,
                "the catalog's path has %zu bytes; the limit is %zu, so choose a shorter "
                "--state-dir",
                length, most);
}

static sqlite3 *open_file(const char *path, struct error *error)
{
    /* SQLite would make it readable by all, and it names every user's jobs. */
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0) {
        error_set_system(error, errno, "cannot open the catalog %s", path);
        return NULL;
    }
    close(fd);
    if (!check_length(path, error))
        return NULL;

    sqlite3 *database;
    bool opened = sqlite3_open_v2(path, &database, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK ||
                  fail(error, ERROR_UNAVAILABLE, "cannot open the catalog %s: %s", path,
                       sqlite3_errmsg(database));
    if (opened && set_up(database, path, error))
        return database;
    sqlite3_close(database);
    return NULL;
}

/* The journal goes first: it must never be played into the new file. */
static bool set_aside(const char *path, struct error *error)
{
    const char *suffixes[] = {"-journal", ""};
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        scoped_memory char *from = memory_format("%s%s", path, suffixes[i]);
        scoped_memory char *to = memory_format("%s.damaged%s", path, suffixes[i]);
        if (rename(from, to) < 0 && errno != ENOENT)
            return fail_errno(error, "cannot set the damaged %s aside", from);
    }
    log_write(LOG_ERR, "%s; it is kept as %s.damaged, and a new one is rebuilt", error->text, path);
    return true;
}

sqlite3 *database_open(const char *path, struct error *error)
{
    sqlite3 *database = open_file(path, error);
    if (database || error->code != ERROR_LOST || !set_aside(path, error))
        return database;
    return open_file(path, error);
}

void database_close(sqlite3 *database)
{
    sqlite3_close(database);
}

static struct row read_row(sqlite3_stmt *statement)
{
    const char *key = (const char *)sqlite3_column_text(statement, 0);
    const void *value = sqlite3_column_blob(statement, 1);
    size_t size = (size_t)sqlite3_column_bytes(statement, 1);
    return (struct row){.key = memory_copy_text(key ? key : ""),
                        .value = {memory_copy(value, size), size},
                        .revision = sqlite3_column_int64(statement, 2)};
}

static bool select_rows(sqlite3 *database, const char *sql, struct query *query)
{
    scoped_statement statement = prepare(database, sql, query->key);
    int result = SQLITE_ERROR;
    while (statement && (result = sqlite3_step(statement)) == SQLITE_ROW)
        query_add_row(query, read_row(statement));
    if (result == SQLITE_DONE)
        return true;
    query_clear_rows(query);
    return failed(database, &query->error);
}

/* It seeks past each group, so that their lengths cost nothing. */
static bool select_groups(sqlite3 *database, struct query *query)
{
    scoped_statement statement =
        prepare(database,
                "SELECT key, x'', revision FROM entries "
                "WHERE key >= ?2 AND key < CAST(?1 || x'ff' AS BLOB) ORDER BY key",
                query->key);
    int result = SQLITE_ERROR;
    if (statement)
        sqlite3_bind_blob(statement, 2, query->key, (int)strlen(query->key), SQLITE_STATIC);
    while (statement && (result = sqlite3_step(statement)) == SQLITE_ROW) {
        const char *key = (const char *)sqlite3_column_text(statement, 0);
        if (!key || !query_wants_row(query, key))
            continue;
        query_add_row(query, read_row(statement));
        char *next = query_key_after_group(query);
        sqlite3_reset(statement);
        sqlite3_bind_blob(statement, 2, next, (int)strlen(next), free);
    }
    if (result == SQLITE_DONE)
        return true;
    query_clear_rows(query);
    return failed(database, &query->error);
}

static bool apply(sqlite3 *database, const struct edit *edit, int64_t revision, struct error *error)
{
    static const char *const sql[] = {
        [EDIT_PUT] = "INSERT OR REPLACE INTO entries VALUES (?1, ?2, ?3)",
        [EDIT_DELETE] = "DELETE FROM entries WHERE key = ?1",
        [EDIT_DELETE_PREFIX] = ("DELETE FROM entries WHERE " HAS_PREFIX),
    };
    scoped_statement statement = prepare(database, sql[edit->kind], edit->key);
    if (statement && edit->kind == EDIT_PUT) {
        sqlite3_bind_blob64(statement, 2, edit->value.data, edit->value.size, SQLITE_STATIC);
        sqlite3_bind_int64(statement, 3, revision);
    }
    return step_to(database, statement, SQLITE_DONE, error);
}

static bool compare_and_edit(sqlite3 *database, const struct query *query, int64_t *revision,
                             struct error *error)
{
    int64_t found;
    if (!select_number(database, "SELECT coalesce(max(revision), 0) FROM entries WHERE key = ?1",
                       query->key, &found, error))
        return false;
    if (found != query->revision)
        return fail(error, ERROR_FENCED, "%s has changed in the catalog", query->key);
    if (!execute(database, "UPDATE clock SET revision = revision + 1", error) ||
        !select_number(database, "SELECT revision FROM clock", NULL, revision, error))
        return false;
    for (size_t i = 0; i < query->edit_count; i++)
        if (!apply(database, &query->edits[i], *revision, error))
            return false;
    return true;
}

static void swap(sqlite3 *database, struct query *query)
{
    int64_t revision;
    if (execute(database, "BEGIN IMMEDIATE", &query->error) &&
        compare_and_edit(database, query, &revision, &query->error)) {
        if (execute(database, "COMMIT", &query->error)) {
            query->revision = revision;
            return;
        }
        /* A write that found no space came before the commit point. A failed sync may not have. */
        query->in_doubt = sqlite3_errcode(database) != SQLITE_FULL;
    }
    sqlite3_exec(database, "ROLLBACK", NULL, NULL, NULL);
}

/* Nothing can change it between this and the query, since this thread is the only writer. */
static bool is_the_catalog(sqlite3 *database, struct query *query)
{
    scoped_memory char *identity = query_identity(query->catalog);
    int64_t matches;
    if (!select_number(database,
                       "SELECT count(*) FROM entries WHERE key = CAST('" IDENTITY_KEY
                       "' AS BLOB) AND value = ?1",
                       identity, &matches, &query->error))
        return false;
    if (!matches)
        query_refuse(query);
    return matches;
}

void database_answer(sqlite3 *database, struct query *query)
{
    if (query->catalog && !is_the_catalog(database, query))
        return;
    switch (query->kind) {

    case QUERY_WATCH:
        select_rows(database, "SELECT key, value, revision FROM entries WHERE key = ?1", query);
        break;
    case QUERY_LIST:
        if (query->group_depth)
            select_groups(database, query);
        else
            select_rows(database,
                        "SELECT key, value, revision FROM entries WHERE " HAS_PREFIX
                        " ORDER BY key",
                        query);
        break;
    case QUERY_SWAP:
        swap(database, query);
        break;
    }
}
