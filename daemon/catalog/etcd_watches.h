/* The watches on an etcd catalog. All those on one user's jobs share a stream of changes. */
#pragma once

#include <uv.h>

#include "daemon/catalog/catalog.h"
#include "daemon/catalog/gateway.h"
#include "daemon/model/query.h"

struct etcd_watches;

struct etcd_watches *etcd_watches_open(uv_loop_t *loop, struct catalog *catalog,
                                       struct gateway *gateway, const char *prefix);
/* Whether it takes a query that was read as of `moment`, to submit it again after a change. */
bool etcd_watches_take(struct etcd_watches *watches, struct query *query, int64_t moment);
/* Wakes all, and takes no more. */
void etcd_watches_interrupt(struct etcd_watches *watches);
/* Only after this and the gateway were interrupted. */
void etcd_watches_close(struct etcd_watches *watches);
