/* All that this node does over TCP. Without a key there is none of it. */
#pragma once

#include "common/error.h"
#include "common/key.h"
#include "daemon/config/config.h"
#include "daemon/net/clients.h"
#include "daemon/net/port.h"
#include "daemon/store/store.h"

struct network {
    struct keyring keys;
    struct connector *connector;
    struct links *links;
    struct transfers *transfers;
    struct port *port;
    port_admitted *serve_catalog;
    void *catalog_context;
    struct clients *clients; /* NULL while none are admitted */
};

/* The handler gets the events of links. */
bool network_open(struct network *network, uv_loop_t *loop, const struct config *config,
                  const struct store *store, event_handler *handle, void *context,
                  struct error *error);
/* `serve_catalog` gets the connections of nodes that want this node's catalog. */
bool network_listen(struct network *network, uv_loop_t *loop, const struct config *config,
                    port_admitted *serve_catalog, void *context, struct error *error);
void network_stop_listening(struct network *network);
void network_close(struct network *network);
