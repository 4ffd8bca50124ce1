#include "daemon/catalog/listings.h"

#include <string.h>

#include "common/scope.h"
#include "daemon/base/list.h"

struct listings {
    struct catalog catalog;
    struct catalog *inner;
    struct list lines;
    bool interrupted;
};

/* It exists while any of its listings is at the catalog. */
struct line {
    struct list link, waiting;
    struct listings *listings;
    char *scope;
    size_t at_catalog;
};

struct turn {
    struct list link;
    struct line *line;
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

static struct line *open_line(struct listings *listings, const char *key)
{
    scoped_memory char *scope = scope_of(key);
    list_each (struct line, line, &listings->lines, link)
        if (strcmp(line->scope, scope) == 0)
            return line;
    struct line *line = memory_new(struct line);
    *line = (struct line){.listings = listings, .scope = memory_copy_text(scope)};
    list_init(&line->waiting);
    list_append(&listings->lines, &line->link);
    return line;
}

static void let_through(struct line *line, bool all)
{
    struct catalog *inner = line->listings->inner;
    list_each (struct turn, turn, &line->waiting, link) {
        if (!all && line->at_catalog >= LIMIT_LISTINGS)
            return;
        list_remove(&turn->link);
        line->at_catalog++;
        inner->submit(inner, turn->query);
    }
}

static void answered(void *context, struct query *query)
{
    scoped_memory struct turn *turn = context;
    struct line *line = turn->line;
    line->at_catalog--;
    /* If the catalog is out of reach, they must not wait for one time-out after another. */
    let_through(line, query->error.code != ERROR_NONE);
    if (line->at_catalog == 0) {
        list_remove(&line->link);
        free(line->scope);
        free(line);
    }
    turn->answered(turn->context, query);
}

static void submit(struct catalog *catalog, struct query *query)
{
    struct listings *listings = container_of(catalog, struct listings, catalog);
    if (query->kind != QUERY_LIST || listings->interrupted) {
        listings->inner->submit(listings->inner, query);
        return;
    }
    struct line *line = open_line(listings, query->key);
    struct turn *turn = memory_new(struct turn);
    *turn = (struct turn){
        .line = line, .query = query, .answered = query->answered, .context = query->context};
    query->answered = answered;
    query->context = turn;
    list_append(&line->waiting, &turn->link);
    let_through(line, false);
}

static void stop_holding_back(struct listings *listings)
{
    listings->interrupted = true;
    list_each (struct line, line, &listings->lines, link)
        let_through(line, true);
}

static void interrupt(struct catalog *catalog)
{
    struct listings *listings = container_of(catalog, struct listings, catalog);
    stop_holding_back(listings);
    listings->inner->interrupt(listings->inner);
}

static void close_listings(struct catalog *catalog)
{
    struct listings *listings = container_of(catalog, struct listings, catalog);
    stop_holding_back(listings);
    listings->inner->close(listings->inner);
    free(listings);
}

struct catalog *listings_take_turns(struct catalog *catalog)
{
    if (!catalog)
        return NULL;
    struct listings *listings = memory_new(struct listings);
    *listings = (struct listings){.catalog = {submit, interrupt, close_listings}, .inner = catalog};
    list_init(&listings->lines);
    return &listings->catalog;
}
