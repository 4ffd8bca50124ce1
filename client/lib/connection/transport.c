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

static bool connect_unix(struct transport *transport, const char *path, int64_t timeout_ms,
                         struct error *error)
{
    struct sockaddr_un address;
    if (!address_from_path(&address, path, error))
        return false;
    transport_close(transport);
    /* connect() waits while the daemon's queue of clients is full. */
    struct timeval timeout = {.tv_sec = timeout_ms / 1000 + 1};
    const int *fd = &transport->socket.fd;
    if (nofork_socket_open(&transport->socket, AF_UNIX, 0) &&
        setsockopt(*fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0 &&
        TEMP_FAILURE_RETRY(connect(*fd, (struct sockaddr *)&address, sizeof address)) == 0) {
        text_copy(transport->address, sizeof transport->address, address.sun_path);
        return true;
    }
    error_set_system(error, errno, "cannot reach epochd at %s", path);
    return fail(error, error->code,
                "%s; start it (`systemctl start epochd`, or just `epochd`), or set EPOCHD_ADDRESS "
                "to its socket",
                error->text);
}

bool transport_connect(struct transport *transport, int64_t timeout_ms, struct error *error)
{
    const char *remote = text_after(TCP_SCHEME, transport->address);
    if (remote) {
        transport_close(transport);
        transport->tls = dial(&(struct dialer){open_tcp, await_tcp, transport}, remote,
                              &transport->key, TLS_CLIENT, error);
        return transport->tls ||
               fail(error, error->code, "cannot reach epochd at %s: %s", remote, error->text);
    }
    if (*transport->address)
        return connect_unix(transport, transport->address, timeout_ms, error);

    /* A user's own daemon comes first, and the system's second. */
    char own[PATH_MAX];
    address_default_socket(own, sizeof own);
    struct error ignored;
    return connect_unix(transport, own, timeout_ms, error) ||
           connect_unix(transport, SYSTEM_SOCKET, timeout_ms, &ignored);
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
