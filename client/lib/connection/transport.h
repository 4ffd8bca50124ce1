/* The way to a daemon: a Unix socket, or TLS over TCP. Not safe to share between threads. */
#pragma once

#include <limits.h>

#include "client/lib/connection/nofork_socket.h"
#include "common/tls.h"

struct daemon_socket {
    struct private_socket private;
    struct tls *tls;
    char address[PATH_MAX]; /* empty for the default */
    struct key key;
    int attached_fd; /* came with the last reply, or -1 */
    bool (*await)(void *context, short events, struct error *error);
    void *context;
};

/* Either may be NULL, for what the environment says. Set `await` and `context` first. */
bool socket_choose(struct daemon_socket *socket, const char *address, const char *key_file,
                   struct error *error);
/* Closes the last connection, if there is one. */
bool socket_connect(struct daemon_socket *socket, int64_t timeout_ms, struct error *error);
void socket_close(struct daemon_socket *socket);

/* As recv() and send(), without blocking or signals. */
ssize_t socket_receive(struct daemon_socket *socket, void *data, size_t size);
ssize_t socket_send(struct daemon_socket *socket, const void *data, size_t size);
