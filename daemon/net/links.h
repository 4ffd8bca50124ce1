/* Peer messages between this node and others. A link is made when it is first needed, and stays. */
#pragma once

#include "daemon/net/clients.h"
#include "daemon/net/connector.h"

struct links;

/* The handler gets EVENT_PEER_MESSAGE and EVENT_PEER_LOST. */
struct links *links_new(uv_loop_t *loop, struct connector *connector, uint64_t own_node,
                        int64_t timeout_ms, event_handler *handle, void *context);
/* Only after connector_free(). */
void links_free(struct links *links);

/* These take over the message, or the socket and its TLS. Neither calls the handler. */
void links_send(struct links *links, uint64_t node, const char *address, struct blob message);
void links_add(struct links *links, int fd, struct tls *tls);
