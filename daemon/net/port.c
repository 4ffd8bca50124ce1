#include "daemon/net/port.h"

#include <poll.h>

#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/io/log.h"
#include "daemon/io/loop.h"
#include "daemon/net/listener.h"
#include "daemon/net/versions.h"

enum {
    /* Strangers must not be able to fill the log. */
    WARNING_INTERVAL_MS = 10 * 1000,
    SWEEP_INTERVAL_MS = 1000,
};

struct handshake {
    struct list link;
    uv_poll_t poll;
    struct port *port;
    int fd;
    struct tls *tls;
    uint64_t deadline_ms;
};

struct port {
    uv_timer_t sweep;
    struct listener *listener;
    const struct keyring *keys;
    port_admitted *admitted;
    void *context;
    struct list handshakes; /* oldest first */
    size_t count;
    uint64_t quiet_until_ms;
};

static void forget(struct handshake *handshake)
{
    list_remove(&handshake->link);
    handshake->port->count--;
    uv_close((uv_handle_t *)&handshake->poll, loop_free_owner);
}

static void drop(struct handshake *handshake)
{
    forget(handshake);
    tls_free(handshake->tls);
    close(handshake->fd);
}

struct host {
    char text[NI_MAXHOST];
};

static struct host calling_host(int fd)
{
    struct sockaddr_storage caller;
    socklen_t size = sizeof caller;
    struct host host = {"an unknown host"};
    if (getpeername(fd, (struct sockaddr *)&caller, &size) == 0)
        getnameinfo((struct sockaddr *)&caller, size, host.text, sizeof host.text, NULL, 0,
                    NI_NUMERICHOST);
    return host;
}

static void warn(struct port *port, int fd, const struct error *error)
{
    uint64_t now_ms = uv_now(port->sweep.loop);
    if (error->code != ERROR_DENIED || now_ms < port->quiet_until_ms)
        return;
    port->quiet_until_ms = now_ms + WARNING_INTERVAL_MS;
    log_write(LOG_WARNING, "refused a connection from %s: %s", calling_host(fd).text, error->text);
}

static void admit(struct port *port, struct handshake *handshake)
{
    struct error error;
    bool matches = versions_check(handshake->tls, "from", calling_host(handshake->fd).text, &error);
    /* The catalog's server refuses the caller itself, and tells it why. */
    if (matches || tls_purpose(handshake->tls) == TLS_CATALOG) {
        forget(handshake);
        port->admitted(port->context, handshake->fd, handshake->tls);
    } else {
        drop(handshake);
    }
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct handshake *handshake = poll->data;
    struct port *port = handshake->port;
    struct error error = {0};
    int awaited = status < 0 ? -1 : tls_handshake(handshake->tls, &error);
    if (awaited > 0) {
        uv_poll_start(poll, awaited == POLLIN ? UV_READABLE : UV_WRITABLE, on_ready);
    } else if (awaited == 0) {
        admit(port, handshake);
    } else {
        warn(port, handshake->fd, &error);
        drop(handshake);
    }
}

static void accepted(void *context, int fd)
{
    struct port *port = context;
    if (port->count == LIMIT_HANDSHAKES)
        drop(list_first(&port->handshakes, struct handshake, link));
    struct handshake *handshake = memory_new(struct handshake);
    *handshake =
        (struct handshake){.port = port,
                           .fd = fd,
                           .tls = memory_require(tls_new_answerer(fd, &port->keys->keys[0])),
                           .deadline_ms = uv_now(port->sweep.loop) + LIMIT_HANDSHAKE_MS};
    tls_accept_keyring(handshake->tls, port->keys);
    loop_poll_init(port->sweep.loop, &handshake->poll, fd, handshake);
    list_append(&port->handshakes, &handshake->link);
    port->count++;
    uv_poll_start(&handshake->poll, UV_READABLE, on_ready);
}

static void drop_overdue(uv_timer_t *sweep)
{
    struct port *port = sweep->data;
    list_each (struct handshake, handshake, &port->handshakes, link)
        if (handshake->deadline_ms <= uv_now(sweep->loop))
            drop(handshake);
}

struct port *port_open(uv_loop_t *loop, const char *address, const struct keyring *keys,
                       port_admitted *admitted, void *context, struct error *error)
{
    struct listener *listener = listener_open_tcp(loop, address, "--listen", error);
    if (!listener)
        return NULL;
    struct port *port = memory_new(struct port);
    *port =
        (struct port){.listener = listener, .keys = keys, .admitted = admitted, .context = context};
    list_init(&port->handshakes);
    loop_timer_init(loop, &port->sweep, port);
    uv_timer_start(&port->sweep, drop_overdue, SWEEP_INTERVAL_MS, SWEEP_INTERVAL_MS);
    listener_start(listener, accepted, port);
    return port;
}

void port_close(struct port *port)
{
    listener_close(port->listener);
    list_each (struct handshake, handshake, &port->handshakes, link)
        drop(handshake);
    uv_close((uv_handle_t *)&port->sweep, loop_free_owner);
}
