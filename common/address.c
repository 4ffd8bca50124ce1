#include "common/address.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/own_store.h"
#include "common/scope.h"
#include "common/text.h"

enum {
    /* What a sockaddr_un has room for, after /proc/self/fd/N/. */
    SOCKET_NAME_BYTES = 80
};

void address_default_state_dir(char path[PATH_MAX])
{
    if (geteuid() == 0 || !own_store_path(path))
        text_copy(path, PATH_MAX, SYSTEM_STATE_DIR);
}

void address_default_socket(char path[PATH_MAX])
{
    const char *runtime_dir = getenv("XDG_RUNTIME_DIR");
    if (geteuid() == 0) {
        text_copy(path, PATH_MAX, SYSTEM_SOCKET);
    } else if (runtime_dir && *runtime_dir == '/') {
        text_format(path, PATH_MAX, "%s/epochd.sock", runtime_dir);
    } else {
        address_default_state_dir(path);
        text_append(path, PATH_MAX, "/epochd.sock");
    }
}

static const char *name_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool fits_directly(const char *path)
{
    return strlen(path) < sizeof((struct sockaddr_un *)NULL)->sun_path;
}

bool address_check_path(const char *path, struct error *error)
{
    return fits_directly(path) || strlen(name_of(path)) <= SOCKET_NAME_BYTES ||
           fail(error, ERROR_INVALID,
                "the socket's name is %zu bytes long, and the limit is %d; choose a shorter one "
                "than %s",
                strlen(name_of(path)), SOCKET_NAME_BYTES, path);
}

/* A path that is too long for the kernel goes by a descriptor of its directory. */
static bool use_path(int fd, const char *path, bool binds)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    scoped_fd directory = -1;
    if (fits_directly(path)) {
        text_copy(address.sun_path, sizeof address.sun_path, path);
    } else {
        char parent[PATH_MAX];
        text_format(parent, sizeof parent, "%.*s", (int)(name_of(path) - path), path);
        if ((directory = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
            return false;
        text_format(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", directory,
                    name_of(path));
    }
    const struct sockaddr *generic = (const struct sockaddr *)&address;
    return (binds ? bind(fd, generic, sizeof address)
                  : TEMP_FAILURE_RETRY(connect(fd, generic, sizeof address))) == 0;
}

bool address_bind_path(int fd, const char *path)
{
    return use_path(fd, path, true);
}

bool address_connect_path(int fd, const char *path)
{
    return use_path(fd, path, false);
}

/* Asks with the wrong type of socket, since a real connection would make systemd start its service.
 */
bool address_is_listened_on(const char *path)
{
    scoped_fd fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return address_connect_path(fd, path) || errno == EPROTOTYPE;
}

bool address_split(const char *address, struct endpoint *endpoint, struct error *error)
{
    static const char name_characters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    bool bracketed = address[0] == '[';
    const char *host = address + bracketed;
    size_t length = bracketed ? strcspn(host, "]/ ") : strspn(host, name_characters);
    const char *separator = bracketed ? "]:" : ":";
    const char *port_text = text_after(separator, host + length);
    uint64_t port;
    if (length == 0 || strlen(address) > LIMIT_ADDRESS_BYTES || !port_text ||
        !text_to_number(port_text, UINT16_MAX, &port) || port == 0)
        return fail(error, ERROR_INVALID,
                    "\"%s\" is not HOST:PORT, such as node1:7470, 10.0.0.1:7470 or [fd00::1]:7470",
                    address);
    text_copy(endpoint->host, length + 1, host);
    text_format(endpoint->port, sizeof endpoint->port, "%u", (unsigned)port);
    return true;
}

struct addrinfo *address_resolve(const char *address, struct error *error)
{
    struct endpoint endpoint;
    if (!address_split(address, &endpoint, error))
        return NULL;
    struct addrinfo *found;
    struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    int result = getaddrinfo(endpoint.host, endpoint.port, &hints, &found);
    if (result == 0)
        return found;
    error_set(error, ERROR_UNAVAILABLE, "cannot look up %s: %s", endpoint.host,
              gai_strerror(result));
    return NULL;
}
