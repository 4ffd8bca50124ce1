#include "client/lib/connection/transport.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>

#include "common/address.h"
#include "common/dial.h"
#include "common/scope.h"
#include "common/text.h"

#define TCP_SCHEME "tcp://"

static const char *given_or(const char *given, const char *variable)
{
    const char *value = given && *given ? given : getenv(variable);
    return value ? value : "";
}

bool transport_init(struct transport *transport, const char *address, const char *key_file,
                    struct error *error)
{
    transport->socket.fd = transport->attached_fd = -1;
    text_copy(transport->address, sizeof transport->address, given_or(address, "EPOCHD_ADDRESS"));
    const char *remote = text_after(TCP_SCHEME, transport->address);
    if (!remote)
        return !strstr(transport->address, "://") ||
               fail(error, ERROR_INVALID,
                    "the address %s is neither the path of a socket nor " TCP_SCHEME "HOST:PORT",
                    transport->address);
    key_file = given_or(key_file, "EPOCHD_KEY_FILE");
    if (!*key_file)
        return fail(error, ERROR_DENIED, "%s needs a key; set EPOCHD_KEY_FILE", transport->address);
    /* Not resolved, since a link may come to lead to another file. */
    char directory[PATH_MAX];
    bool is_relative = *key_file != '/' && getcwd(directory, sizeof directory);
    text_format(transport->key_file, sizeof transport->key_file, "%s%s%s",
                is_relative ? directory : "", is_relative ? "/" : "", key_file);
    return address_split(remote, &(struct endpoint){0}, error) &&
           key_read(key_file, &transport->key, error);
}

void transport_close(struct transport *transport)
{
    tls_free(transport->tls);
    transport->tls = NULL;
    nofork_socket_close(&transport->socket);
    scope_close(&transport->attached_fd);
}

static int open_tcp(void *context, int family)
{
    struct transport *transport = context;
    transport_close(transport);
    nofork_socket_open(&transport->socket, family, SOCK_NONBLOCK);
    return transport->socket.fd;
}

static bool await_tcp(void *context, short events, struct error *error)
{
    const struct transport *transport = context;
    return transport->await(transport->context, events, error);
}

/* Sets errno. */
static bool try_socket(struct transport *transport, const char *path, int64_t timeout_ms)
{
    transport_close(transport);
    /* connect() waits while the daemon's queue of clients is full. */
    struct timeval timeout = {.tv_sec = timeout_ms / 1000 + 1};
    const int *fd = &transport->socket.fd;
    if (!nofork_socket_open(&transport->socket, AF_UNIX, 0) ||
        setsockopt(*fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) < 0 ||
        !address_connect_path(*fd, path))
        return false;
    if (path != transport->address)
        text_copy(transport->address, sizeof transport->address, path);
    return true;
}

static bool fail_to_reach(const char *path, struct error *error)
{
    error_set_system(error, errno, "cannot reach epochd at %s", path);
    return fail(error, error->code,
                "%s; start it (`systemctl start epochd`, or just `epochd`), or set EPOCHD_ADDRESS "
                "to its socket",
                error->text);
}

static bool connect_to_own(struct transport *transport, const struct own_daemon_wait *wait,
                           struct error *error)
{
    const char *path = transport->address;
    if (try_socket(transport, path, wait->timeout_ms))
        return true;
    if (errno == EAGAIN)
        return fail_to_reach(path, error);
    if (transport->reach != REACH_ANY)
        return fail(error, ERROR_UNAVAILABLE,
                    "cannot reach epochd: none is running; your own starts when it is needed");
    return own_daemon_start(path, wait, error) &&
           (try_socket(transport, path, wait->timeout_ms) || fail_to_reach(path, error));
}

static bool connect_by_default(struct transport *transport, const struct own_daemon_wait *wait,
                               struct error *error)
{
    char path[PATH_MAX];
    if (transport->reach != REACH_SERVICES && own_daemon_link_of_allocation(path) &&
        try_socket(transport, path, wait->timeout_ms))
        return true;
    address_default_socket(path);
    const char *const services[] = {path, SYSTEM_SOCKET};
    for (size_t i = 0; i < COUNT_OF(services); i++) {
        if (try_socket(transport, services[i], wait->timeout_ms))
            return true;
        if (errno == EAGAIN)
            return fail_to_reach(services[i], error);
    }
    if (transport->reach == REACH_SERVICES)
        return fail(error, ERROR_UNAVAILABLE, "this node has no service");
    if (!own_daemon_locate(path, error))
        return fail(error, error->code, "cannot reach epochd: %s", error->text);
    text_copy(transport->address, sizeof transport->address, path);
    transport->is_on_demand = true;
    return connect_to_own(transport, wait, error);
}

bool transport_connect(struct transport *transport, const struct own_daemon_wait *wait,
                       struct error *error)
{
    const char *address = transport->address;
    const char *remote = text_after(TCP_SCHEME, address);
    if (remote) {
        transport_close(transport);
        /* It may have been changed. If it is being replaced just now, the last one may still do. */
        key_read(transport->key_file, &transport->key, &(struct error){0});
        transport->tls = dial(&(struct dialer){open_tcp, await_tcp, transport}, remote,
                              &transport->key, TLS_CLIENT, error);
        return transport->tls ||
               fail(error, error->code, "cannot reach epochd at %s: %s", remote, error->text);
    }
    if (!*address)
        return connect_by_default(transport, wait, error);
    if (transport->is_on_demand)
        return connect_to_own(transport, wait, error);
    return address_check_path(address, error) &&
           (try_socket(transport, address, wait->timeout_ms) || fail_to_reach(address, error));
}

ssize_t transport_receive(struct transport *transport, void *data, size_t size)
{
    if (transport->tls)
        return tls_receive(transport->tls, data, size);
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct iovec piece = {data, size};
    struct msghdr message = {.msg_iov = &piece,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    ssize_t count = recvmsg(transport->socket.fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    const struct cmsghdr *rights = count > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len >= CMSG_LEN(sizeof(int))) {
        scope_close(&transport->attached_fd);
        memcpy(&transport->attached_fd, CMSG_DATA(rights), sizeof(int));
    }
    return count;
}

ssize_t transport_send(struct transport *transport, const void *data, size_t size)
{
    return transport->tls ? tls_send(transport->tls, data, size)
                          : send(transport->socket.fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
}
