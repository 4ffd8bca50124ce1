/* Frames over a Unix socket. libuv's streams cannot pass a memfd, so this is built on uv_poll. */
#pragma once

#include <uv.h>

#include "daemon/core/core.h"

struct connections;

/* Gets EVENT_CONNECTED, _FRAME, _OVERSIZED_FRAME and _DISCONNECTED, and may send and close. */
typedef void connection_handler(void *context, const struct event *event);

struct connections *connections_new(uv_loop_t *loop, connection_handler *handle, void *context);
/* Only when all are closed. */
void connections_free(struct connections *all);

/* Takes over a connected, non-blocking socket. Its number is the connection's. */
void connections_add(struct connections *all, int fd);

/* These two never call the handler. The message and `attached_fd`, unless -1, are taken over. */
void connection_send(struct connections *all, uint32_t number, struct blob message,
                     int attached_fd);
void connection_close(struct connections *all, uint32_t number);
