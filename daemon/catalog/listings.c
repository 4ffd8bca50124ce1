#include "daemon/catalog/listings.h"

#include <string.h>

#include "common/scope.h"
#include "daemon/base/map.h"

struct listings {
    struct catalog catalog;
    struct catalog *inner;
    struct list queues;
    struct map by_scope;
    bool interrupted;
};

/* It exists while any of its listings is at the catalog. */
struct queue {
    struct list link, waiting;
    struct listings *listings;
    char *scope;
    size_t at_catalog;
};

struct listing {
    struct list link;
    struct queue *queue;
    struct query *query;
    void (*answered)(void *context, struct query *query);
    void *context;
};

/* A key's first two components, such as jobs/UID, say whose it is. The caller frees them. */
static char *scope_of(const char *key)
{
    size_t length = strcspn(key, "/");
    if (key[length])
        length += 1 + strcspn(key + length + 1, "/");
    return memory_require(strndup(key, length));
}

static struct queue *open_queue(struct listings *listings, const char *key)
{
    scoped_memory char *scope = scope_of(key);
    struct queue *queue = map_get(&listings->by_scope, scope, strlen(scope));
    if (queue)
        return queue;
    queue = memory_new(struct queue);
    *queue = (struct queue){.listings = listings, .scope = memory_copy_text(scope)};
    list_init(&queue->waiting);
    list_append(&listings->queues, &queue->link);
    map_put(&listings->by_scope, scope, strlen(scope), queue);
    return queue;
}

static void submit_waiting(struct queue *queue, bool all)
{
    struct catalog *inner = queue->listings->inner;
    list_each (struct listing, listing, &queue->waiting, link) {
        if (!all && queue->at_catalog >= LIMIT_LISTINGS)
            return;
        list_remove(&listing->link);
        queue->at_catalog++;
        inner->submit(inner, listing->query);
    }
}

static void answered(void *context, struct query *query)
{
    scoped_memory struct listing *listing = context;
    struct queue *queue = listing->queue;
    queue->at_catalog--;
    /* If the catalog is out of reach, they must not wait for one time-out after another. */
    submit_waiting(queue, query->error.code != ERROR_NONE);
    if (queue->at_catalog == 0) {
        list_remove(&queue->link);
        map_remove(&queue->listings->by_scope, queue->scope, strlen(queue->scope));
        free(queue->scope);
        free(queue);
    }
    listing->answered(listing->context, query);
}

static void submit(struct catalog *catalog, struct query *query)
{
    struct listings *listings = container_of(catalog, struct listings, catalog);
    if (query->kind != QUERY_LIST || listings->interrupted) {
        listings->inner->submit(listings->inner, query);
        return;
    }
    struct queue *queue = open_queue(listings, query->key);
    struct listing *listing = memory_new(struct listing);
    *listing = (struct listing){
        .queue = queue, .query = query, .answered = query->answered, .context = query->context};
    query->answered = answered;
    query->context = listing;
    list_append(&queue->waiting, &listing->link);
    submit_waiting(queue, false);
}

static void submit_all(struct listings *listings)
{
    listings->interrupted = true;
    list_each (struct queue, queue, &listings->queues, link)
        submit_waiting(queue, true);
}

static void interrupt(struct catalog *catalog)
{
    struct listings *listings = container_of(catalog, struct listings, catalog);
    submit_all(listings);
    listings->inner->interrupt(listings->inner);
}

static void close_listings(struct catalog *catalog)
{
    struct listings *listings = container_of(catalog, struct listings, catalog);
    submit_all(listings);
    listings->inner->close(listings->inner);
    free(listings);
}

struct catalog *listings_limit(struct catalog *catalog)
{
    if (!catalog)
        return NULL;
    struct listings *listings = memory_new(struct listings);
    *listings = (struct listings){.catalog = {submit, interrupt, close_listings}, .inner = catalog};
    list_init(&listings->queues);
    return &listings->catalog;
}
