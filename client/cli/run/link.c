#include "client/cli/run/link.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>

#include "common/clock.h"
#include "common/dial.h"
#include "common/scope.h"

enum {
    MESSAGE_BYTES = 8192,
    STEP_TIMEOUT_MS = 5000,
    /* A node that has lost its power is given up after this long. */
    SILENCE_MS = 60 * 1000,
    PROBE_EVERY_SECONDS = 5,
};

static bool await(void *context, short events, struct error *error)
{
    const struct link *link = context;
    return poll(&(struct pollfd){.fd = link->fd, .events = events}, 1, STEP_TIMEOUT_MS) > 0 ||
           fail(error, ERROR_TIMEOUT, "it does not answer");
}

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

static void watch_for_silence(int fd)
{
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, true);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_EVERY_SECONDS);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_EVERY_SECONDS);
    set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, SILENCE_MS);
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, true);
}

static int open_socket(void *context, int family)
{
    struct link *link = context;
    scope_close(&link->fd);
    return link->fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

bool link_dial(struct link *link, const char *address, const struct key *key, struct error *error)
{
    link->fd = -1;
    link->tls = dial(&(struct dialer){open_socket, await, link}, address, key, TLS_LINK, error);
    if (link->tls)
        watch_for_silence(link->fd);
    else
        scope_close(&link->fd);
    return link->tls != NULL;
}

bool link_accept(struct link *link, int listener, const struct key *key)
{
    link->fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    link->tls = link->fd < 0 ? NULL : tls_new_answerer(link->fd, key);
    if (!link->tls) {
        scope_close(&link->fd);
        return false;
    }
    watch_for_silence(link->fd);
    struct error ignored;
    int64_t deadline_ms = clock_steady_ms() + STEP_TIMEOUT_MS;
    int events;
    while ((events = tls_handshake(link->tls, &ignored)) > 0 && clock_steady_ms() < deadline_ms &&
           await(link, (short)events, &ignored))
        continue;
    /* A user's key is good enough for TLS_CLIENT. */
    if (events != 0 || tls_purpose(link->tls) != TLS_LINK)
        link_close(link);
    return link->tls != NULL;
}

void link_send(struct link *link, json_t *message)
{
    char text[MESSAGE_BYTES];
    size_t size = json_dumpb(message, text, sizeof text, JSON_COMPACT);
    json_decref(message);
    ssize_t sent = -1;
    while (link->tls && size > 0 && size <= sizeof text &&
           (sent = tls_send(link->tls, text, size)) < 0 && errno == EAGAIN &&
           await(link, POLLOUT, &(struct error){0}))
        continue;
    if (sent != (ssize_t)size)
        link_close(link);
}

json_t *link_receive(struct link *link, int wait_ms)
{
    char text[MESSAGE_BYTES];
    if (!link->tls)
        return NULL;
    if (wait_ms && !tls_has_pending(link->tls))
        poll(&(struct pollfd){.fd = link->fd, .events = POLLIN}, 1, wait_ms);
    ssize_t size = tls_receive(link->tls, text, sizeof text);
    if (size < 0 && errno == EAGAIN)
        return NULL;
    json_t *message = size > 0 ? json_loadb(text, (size_t)size, 0, NULL) : NULL;
    if (!message)
        link_close(link);
    return message;
}

void link_close(struct link *link)
{
    if (!link->tls)
        return;
    tls_free(link->tls);
    close(link->fd);
    *link = (struct link){0};
}

int link_fd(const struct link *link)
{
    return link->tls ? link->fd : -1;
}

void link_own_host(const struct link *link, char host[LIMIT_ADDRESS_BYTES + 1])
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char text[NI_MAXHOST] = "";
    getsockname(link->fd, (struct sockaddr *)&address, &size);
    getnameinfo((struct sockaddr *)&address, size, text, sizeof text, NULL, 0, NI_NUMERICHOST);
    const char *mapped = text_after("::ffff:", text);
    if (mapped || !strchr(text, ':'))
        text_copy(host, LIMIT_ADDRESS_BYTES + 1, mapped ? mapped : text);
    else
        text_format(host, LIMIT_ADDRESS_BYTES + 1, "[%s]", text);
}

int link_bind_port(uint16_t *port, struct error *error)
{
    int flags = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
    scoped_fd fd = socket(AF_INET6, flags, 0);
    /* Both kinds of address have their port in the same place, and zeros for "any". */
    struct sockaddr_in6 address = {.sin6_family = fd < 0 ? AF_INET : AF_INET6,
                                   .sin6_port = htons(*port)};
    if (fd < 0)
        fd = socket(AF_INET, flags, 0);
    set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, false);
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, true);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) < 0) {
        error_set_system(error, errno, "cannot take the TCP port %u", *port);
        return -1;
    }
    *port = ntohs(address.sin6_port);
    return scope_take_fd(&fd);
}
