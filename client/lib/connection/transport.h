/* The byte stream to a daemon: a Unix socket, or TLS over TCP. Not thread-safe. */
#pragma once

#include <limits.h>

#include "client/lib/connection/nofork_socket.h"
#include "common/tls.h"

struct transport {
    struct nofork_socket socket;
    struct tls *tls;
    char address[PATH_MAX]; /* empty for the default */
    struct key key;
    int attached_fd; /* came with a reply, or -1; closed here unless it is taken */
    bool (*await)(void *context, short events, struct error *error);
    void *context;
};

/* Either may be NULL, for what the environment says. Set `await` and `context` first. */
bool transport_init(struct transport *transport, const char *address, const char *key_file,
                    struct error *error);
/* Blocks. Closes the last connection, if there is one. */
bool transport_connect(struct transport *transport, int64_t timeout_ms, struct error *error);
void transport_close(struct transport *transport);

/* As recv() and send(), without blocking or signals. */
ssize_t transport_receive(struct transport *transport, void *data, size_t size);
ssize_t transport_send(struct transport *transport, const void *data, size_t size);
