/* The connections of workers and operators, by the numbers that the core knows them by. */
#pragma once

#include "daemon/model/event.h"
#include "daemon/net/connection.h"

/* May send and close. */
typedef void event_handler(void *context, const struct event *event);

struct clients;

/* The handler gets EVENT_CONNECTED, _FRAME, _OVERSIZED_FRAME and _DISCONNECTED. */
struct clients *clients_new(uv_loop_t *loop, event_handler *handle, void *context);
/* Closes those that are left. */
void clients_free(struct clients *clients);

/* Takes over the socket, and `tls`, which is NULL for a Unix socket. */
void clients_add(struct clients *clients, int fd, struct tls *tls);
/* As connection_send() and connection_close(). */
void clients_send(struct clients *clients, uint32_t number, struct blob message, int attached_fd);
void clients_close(struct clients *clients, uint32_t number);
