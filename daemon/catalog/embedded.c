/*
 * Runs queries on one thread, in order. A watch that finds nothing new is parked on the loop, and
 * is run again when a swap changes its key or its time is up. Since answers come back in order too,
 * a watch is always parked before any swap that it did not see is answered.
 */
#include "daemon/catalog/embedded.h"

#include "common/scope.h"
#include "daemon/catalog/database.h"
#include "daemon/catalog/parked_watches.h"
#include "daemon/io/pool.h"

struct embedded {
    struct catalog catalog;
    char *path;
    sqlite3 *database;
    struct pool *pool;
    struct parked_watches watches;
    bool interrupted;
};

/* The core then finds another catalog, or the same, as it would after a restart. */
static void open_again(struct embedded *embedded)
{
    sqlite3 *database = database_open(embedded->path, &(struct error){0});
    if (database) {
        database_close(embedded->database);
        embedded->database = database;
    }
}

static void run(void *context, void *item)
{
    struct embedded *embedded = context;
    struct query *query = item;
    database_answer(embedded->database, query);
    if (query->error.code == ERROR_LOST) {
        query->error.code = ERROR_UNAVAILABLE;
        open_again(embedded);
    }
}

static void finish(void *context, void *item)
{
    struct embedded *embedded = context;
    struct query *query = item;
    if (parked_watches_would_take(query) && !embedded->interrupted) {
        parked_watches_add(&embedded->watches, query);
        return;
    }
    for (size_t i = 0; !query->error.code && i < query->edit_count; i++)
        parked_watches_wake(&embedded->watches, &query->edits[i]);
    query->answered(query->context, query);
}

static void submit(struct catalog *catalog, struct query *query)
{
    pool_submit(container_of(catalog, struct embedded, catalog)->pool, query);
}

static void interrupt(struct catalog *catalog)
{
    struct embedded *embedded = container_of(catalog, struct embedded, catalog);
    embedded->interrupted = true;
    parked_watches_wake_under(&embedded->watches, "");
}

static void close_embedded(struct catalog *catalog)
{
    struct embedded *embedded = container_of(catalog, struct embedded, catalog);
    interrupt(catalog);
    pool_close(embedded->pool);
    database_close(embedded->database);
    free(embedded->path);
    free(embedded);
}

struct catalog *catalog_open_embedded(uv_loop_t *loop, const char *state_dir, struct error *error)
{
    scoped_memory char *path = memory_format("%s/catalog.db", state_dir);
    sqlite3 *database = database_open(path, error);
    if (!database)
        return NULL;

    struct embedded *embedded = memory_new(struct embedded);
    *embedded = (struct embedded){.catalog = {submit, interrupt, close_embedded},
                                  .path = memory_copy_text(path),
                                  .database = database};
    parked_watches_init(&embedded->watches, &embedded->catalog, loop);
    embedded->pool = pool_open(loop, "epochd-catalog", 1, run, finish, embedded);
    return &embedded->catalog;
}
