/*
 * Watches that have found nothing new, and wait on the loop. One that is woken, or whose time is
 * up, is submitted again, and then waits no more.
 */
#pragma once

#include <uv.h>

#include "daemon/base/list.h"
#include "daemon/catalog/catalog.h"
#include "daemon/model/query.h"

struct parked_watches {
    struct catalog *catalog;
    uv_loop_t *loop;
    struct list all;
};

void parked_watches_init(struct parked_watches *watches, struct catalog *catalog, uv_loop_t *loop);
/* Whether an answered query is a watch that is to wait. */
bool parked_watches_would_take(const struct query *query);
void parked_watches_add(struct parked_watches *watches, struct query *query);
/* Those whose keys the edit covers. */
void parked_watches_wake(struct parked_watches *watches, const struct edit *edit);
void parked_watches_wake_under(struct parked_watches *watches, const char *prefix);
bool parked_watches_have_under(const struct parked_watches *watches, const char *prefix);
