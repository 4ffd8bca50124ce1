/*
 * Runs queries on one thread, in order. A watch that finds nothing new is parked on the loop, and
 * is run again when a swap changes its key or its time is up. Since answers come back in order too,
 * a watch is always parked before any swap that it did not see is answered.
 */
#include "daemon/catalog/embedded.h"

#include "common/scope.h"
#include "daemon/catalog/database.h"
#include "daemon/base/list.h"
#include "daemon/io/loop.h"
#include "daemon/io/pool.h"

struct embedded {
    struct catalog catalog;
    uv_loop_t *loop;
    sqlite3 *database;
    struct pool *pool;
    struct list watches;
    bool interrupted;
};

struct watch {
    struct list link;
    uv_timer_t timer;
    struct embedded *embedded;
    struct query *query;
};

static void wake(uv_timer_t *timer)
{
    struct watch *watch = timer->data;
    list_remove(&watch->link);
    uv_close((uv_handle_t *)timer, loop_free_owner);
    watch->query->wait_ms = 0;
    query_clear_rows(watch->query);
    pool_submit(watch->embedded->pool, watch->query);
}

static void park(struct embedded *embedded, struct query *query)
{
    struct watch *watch = memory_new(struct watch);
    watch->embedded = embedded;
    watch->query = query;
    loop_timer_init(embedded->loop, &watch->timer, watch);
    uv_timer_start(&watch->timer, wake, (uint64_t)query->wait_ms, 0);
    list_append(&embedded->watches, &watch->link);
}

static void wake_watchers(struct embedded *embedded, const struct query *swap)
{
    list_each (struct watch, watch, &embedded->watches, link)
        if (query_edits_key(swap, watch->query->key))
            wake(&watch->timer);
}

static void run(void *context, void *query)
{
    const struct embedded *embedded = context;
    database_answer(embedded->database, query);
}

static void finish(void *context, void *item)
{
    struct embedded *embedded = context;
    struct query *query = item;
    if (query->kind == QUERY_WATCH && query->wait_ms > 0 && !embedded->interrupted &&
        !query->error.code && query_found_revision(query) == query->revision) {
        park(embedded, query);
        return;
    }
    if (query->kind == QUERY_SWAP && !query->error.code)
        wake_watchers(embedded, query);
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
    list_each (struct watch, watch, &embedded->watches, link)
        wake(&watch->timer);
}

static void close_embedded(struct catalog *catalog)
{
    struct embedded *embedded = container_of(catalog, struct embedded, catalog);
    interrupt(catalog);
    pool_close(embedded->pool);
    database_close(embedded->database);
    free(embedded);
}

struct catalog *catalog_open_embedded(uv_loop_t *loop, const char *state_dir, struct error *error)
{
    scoped_memory char *path = memory_format("%s/catalog.db", state_dir);
    sqlite3 *database = database_open(path, error);
    if (!database)
        return NULL;

    struct embedded *embedded = memory_new(struct embedded);
    *embedded = (struct embedded){
        .catalog = {submit, interrupt, close_embedded}, .loop = loop, .database = database};
    list_init(&embedded->watches);
    embedded->pool = pool_open(loop, "epochd-catalog", 1, run, finish, embedded);
    return &embedded->catalog;
}
