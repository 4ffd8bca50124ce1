/* Serves this daemon's embedded catalog to the other nodes. */
#pragma once

#include "daemon/catalog/catalog.h"
#include "daemon/net/connection.h"

struct server;

/* With a NULL catalog, it tells each caller that this node keeps none. */
struct server *server_new(uv_loop_t *loop, struct catalog *catalog, const char *node_name,
                          int64_t timeout_ms);
/* Takes over the socket and its TLS. */
void server_add(struct server *server, int fd, struct tls *tls);
/* Disconnects all nodes. Their queries are dropped as they are answered. */
void server_free(struct server *server);
