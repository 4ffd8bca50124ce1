#include "proto/address.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/text.h"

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
