/* Frames over a Unix socket or TLS. libuv's streams cannot pass a memfd, so this uses uv_poll. */
#pragma once

#include <uv.h>

#include "common/tls.h"
#include "daemon/base/memory.h"

struct connection;

/* Any of these may send on, or close, any connection. */
struct connection_kind {
    size_t frame_bytes, backlog_bytes; /* limits */
    /* Whether to stop reading while much is unsent. Only one side may, or both could stop. */
    bool throttles;
    void (*on_frame)(void *owner, const uint8_t *data, size_t size);
    /* Must close the connection. Without it, such a frame just ends the connection. */
    void (*on_oversized)(void *owner, size_t size);
    /* Must close the connection. `silent_ms` is the time since its last input. */
    void (*on_end)(void *owner, int64_t silent_ms);
};

/* Takes over a connected, non-blocking socket, and its TLS if it has that. */
struct connection *connection_new(uv_loop_t *loop, int fd, struct tls *tls,
                                  const struct connection_kind *kind, void *owner);
/* Sends empty frames, expects them, and ends the connection after that long without input. */
void connection_keep_alive(struct connection *connection, int64_t timeout_ms);
/* Reads nothing more for that long. Not for one that is kept alive. */
void connection_pause(struct connection *connection, uint64_t ms);
/* Keeps what it has yet to send in a sum with others, to which the limit then applies. */
void connection_share_backlog(struct connection *connection, size_t *shared_bytes);

/* These two never call back. The message and `attached_fd`, unless -1, are taken over. */
void connection_send(struct connection *connection, struct blob message, int attached_fd);
void connection_close(struct connection *connection);
