#include "common/address.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/text.h"

/* The XDG specification says to ignore relative paths. */
static const char *directory_from(const char *variable)
{
    const char *path = getenv(variable);
    return path && path[0] == '/' ? path : NULL;
}

void address_default_state_dir(char *path, size_t size)
{
    const char *state_home = directory_from("XDG_STATE_HOME");
    const char *home = directory_from("HOME");
    if (geteuid() == 0 || (!state_home && !home))
        text_copy(path, size, SYSTEM_STATE_DIR);
    else if (state_home)
        text_format(path, size, "%s/epochd", state_home);
    else
        text_format(path, size, "%s/.local/state/epochd", home);
}

void address_default_socket(char *path, size_t size)
{
    const char *runtime_dir = directory_from("XDG_RUNTIME_DIR");
    if (geteuid() == 0) {
        text_copy(path, size, SYSTEM_SOCKET);
    } else if (runtime_dir) {
        text_format(path, size, "%s/epochd.sock", runtime_dir);
    } else {
        address_default_state_dir(path, size);
        text_append(path, size, "/epochd.sock");
    }
}

bool address_from_path(struct sockaddr_un *address, const char *path, struct error *error)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address->sun_path)
        return fail(error, ERROR_INVALID,
                    "the socket path is %zu bytes long, and the limit is %zu; choose a shorter "
                    "one than %s",
                    strlen(path), sizeof address->sun_path - 1, path);
    text_copy(address->sun_path, sizeof address->sun_path, path);
    return true;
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
