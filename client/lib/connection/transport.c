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

bool socket_choose(struct daemon_socket *socket, const char *address, const char *key_file,
                   struct error *error)
{
    socket->private.fd = socket->attached_fd = -1;
    text_copy(socket->address, sizeof socket->address, given_or(address, "EPOCHD_ADDRESS"));
    const char *remote = text_after(TCP_SCHEME, socket->address);
    if (!remote)
        return !strstr(socket->address, "://") ||
               fail(error, ERROR_INVALID,
                    "the address %s is neither the path of a socket nor " TCP_SCHEME "HOST:PORT",
                    socket->address);
    key_file = given_or(key_file, "EPOCHD_KEY_FILE");
    if (!*key_file)
        return fail(error, ERROR_DENIED, "%s needs a key; set EPOCHD_KEY_FILE", socket->address);
    return address_split(remote, &(struct endpoint){0}, error) &&
           key_read(key_file, &socket->key, error);
}

void socket_close(struct daemon_socket *socket)
{
    tls_free(socket->tls);
    socket->tls = NULL;
    private_socket_close(&socket->private);
    scope_close(&socket->attached_fd);
}

static int open_tcp(void *context, int family)
{
    struct daemon_socket *socket = context;
    socket_close(socket);
    private_socket_open(&socket->private, family, SOCK_NONBLOCK);
    return socket->private.fd;
}

static bool await_tcp(void *context, short events, struct error *error)
{
    const struct daemon_socket *socket = context;
    return socket->await(socket->context, events, error);
}

static bool connect_unix(struct daemon_socket *socket, const char *path, int64_t timeout_ms,
                         struct error *error)
{
    struct sockaddr_un address;
    if (!address_from_path(&address, path, error))
        return false;
    socket_close(socket);
    /* connect() waits while the daemon's queue of clients is full. */
    struct timeval patience = {.tv_sec = timeout_ms / 1000 + 1};
    const int *fd = &socket->private.fd;
    if (private_socket_open(&socket->private, AF_UNIX, 0) &&
        setsockopt(*fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0 &&
        TEMP_FAILURE_RETRY(connect(*fd, (struct sockaddr *)&address, sizeof address)) == 0) {
        text_copy(socket->address, sizeof socket->address, address.sun_path);
        return true;
    }
    error_set_system(error, errno, "cannot reach epochd at %s", path);
    return fail(error, error->code,
                "%s; start it (`systemctl start epochd`, or just `epochd`), or set EPOCHD_ADDRESS "
                "to its socket",
                error->text);
}

bool socket_connect(struct daemon_socket *socket, int64_t timeout_ms, struct error *error)
{
    const char *remote = text_after(TCP_SCHEME, socket->address);
    if (remote) {
        socket_close(socket);
        socket->tls = dial(&(struct dialer){open_tcp, await_tcp, socket}, remote, &socket->key,
                           TLS_CLIENT, error);
        return socket->tls ||
               fail(error, error->code, "cannot reach epochd at %s: %s", remote, error->text);
    }
    if (*socket->address)
        return connect_unix(socket, socket->address, timeout_ms, error);

    /* A user's own daemon comes first, and the system's second. */
    char own[PATH_MAX];
    address_default_socket(own, sizeof own);
    struct error ignored;
    return connect_unix(socket, own, timeout_ms, error) ||
           connect_unix(socket, SYSTEM_SOCKET, timeout_ms, &ignored);
}

ssize_t socket_receive(struct daemon_socket *socket, void *data, size_t size)
{
    if (socket->tls)
        return tls_receive(socket->tls, data, size);
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct iovec piece = {data, size};
    struct msghdr message = {.msg_iov = &piece,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    ssize_t count = recvmsg(socket->private.fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    const struct cmsghdr *rights = count > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len >= CMSG_LEN(sizeof(int))) {
        scope_close(&socket->attached_fd);
        memcpy(&socket->attached_fd, CMSG_DATA(rights), sizeof(int));
    }
    return count;
}

ssize_t socket_send(struct daemon_socket *socket, const void *data, size_t size)
{
    return socket->tls ? tls_send(socket->tls, data, size)
                       : send(socket->private.fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
}
