/* The byte stream to a daemon: a Unix socket, or TLS over TCP. Not thread-safe. */
#pragma once

#include <limits.h>

#include "client/lib/connection/nofork_socket.h"
#include "client/lib/connection/own_daemon.h"
#include "common/tls.h"

/* Which daemons will do, if no address is given. */
enum transport_reach {
    REACH_ANY,
    REACH_RUNNING,  /* none is started */
    REACH_SERVICES, /* nor is one used that a client or `epochctl run` has started */
};

struct transport {
    struct nofork_socket socket;
    struct tls *tls;
    char address[PATH_MAX]; /* empty for the default */
    enum transport_reach reach;
    bool is_on_demand; /* the daemon is the user's own, which is started again if it has gone */
    char key_file[PATH_MAX];
    struct key key;
    int attached_fd; /* came with a reply, or -1; closed here unless it is taken */
    bool (*await)(void *context, short events, struct error *error);
    void *context;
};

/* Either may be NULL, for what the environment says. Set `await` and `context` first. */
bool transport_init(struct transport *transport, const char *address, const char *key_file,
                    struct error *error);
/*
 * Blocks. Closes the last connection, if there is one. The default is the first that there is of:
 * the daemon of this Slurm job, the user's service, the system's, and one that starts on demand.
 */
bool transport_connect(struct transport *transport, const struct own_daemon_wait *wait,
                       struct error *error);
void transport_close(struct transport *transport);

/* As recv() and send(), without blocking or signals. */
ssize_t transport_receive(struct transport *transport, void *data, size_t size);
ssize_t transport_send(struct transport *transport, const void *data, size_t size);
