/* All that this node does over TCP. Without a key there is none of it. */
#pragma once

#include "daemon/catalog/server.h"
#include "daemon/net/links.h"
#include "daemon/net/port.h"
#include "daemon/net/transfer.h"

struct network {
    struct key key;
    struct calls *calls;
    struct links *links;
    struct transfers *transfers;
    struct port *port;
    struct server *server;
    struct clients *clients; /* NULL while none are admitted */
};

/* The handler gets the events of links. */
bool network_open(struct network *network, uv_loop_t *loop, const struct config *config,
                  const struct store *store, event_handler *handle, void *context,
                  struct error *error);
bool network_listen(struct network *network, uv_loop_t *loop, const struct config *config,
                    struct catalog *catalog, struct error *error);
void network_stop_listening(struct network *network);
void network_close(struct network *network);
