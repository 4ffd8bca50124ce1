#include "daemon/catalog/parked_watches.h"

#include "common/text.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/catalog/catalog.h"
#include "daemon/io/loop.h"
#include "daemon/model/query.h"

struct watch {
    struct list link;
    uv_timer_t timer;
    struct catalog *catalog;
    struct query *query;
};

void parked_watches_init(struct parked_watches *watches, struct catalog *catalog, uv_loop_t *loop)
{
    *watches = (struct parked_watches){catalog, loop};
    list_init(&watches->all);
}

bool parked_watches_would_take(const struct query *query)
{
    return query->kind == QUERY_WATCH && query->wait_ms > 0 && !query->error.code &&
           query_found_revision(query) == query->revision;
}

static void wake(uv_timer_t *timer)
{
    struct watch *watch = timer->data;
    list_remove(&watch->link);
    uv_close((uv_handle_t *)timer, loop_free_owner);
    watch->query->wait_ms = 0;
    query_clear_rows(watch->query);
    watch->catalog->submit(watch->catalog, watch->query);
}

void parked_watches_add(struct parked_watches *watches, struct query *query)
{
    struct watch *watch = memory_new(struct watch);
    watch->catalog = watches->catalog;
    watch->query = query;
    loop_timer_init(watches->loop, &watch->timer, watch);
    uv_timer_start(&watch->timer, wake, (uint64_t)query->wait_ms, 0);
    list_append(&watches->all, &watch->link);
}

void parked_watches_wake(struct parked_watches *watches, const struct edit *edit)
{
    list_each (struct watch, watch, &watches->all, link)
        if (edit_covers(edit, watch->query->key))
            wake(&watch->timer);
}

void parked_watches_wake_under(struct parked_watches *watches, const char *prefix)
{
    parked_watches_wake(watches, &(struct edit){EDIT_DELETE_PREFIX, (char *)prefix});
}

bool parked_watches_have_under(const struct parked_watches *watches, const char *prefix)
{
    list_each (struct watch, watch, &watches->all, link)
        if (text_after(prefix, watch->query->key))
            return true;
    return false;
}
