/* Socket paths and HOST:PORT, and where a daemon listens when it is not told. */
#pragma once

#include <limits.h>
#include <netdb.h>

#include "common/error.h"

#define SYSTEM_SOCKET "/run/epochd/epochd.sock"
#define SYSTEM_STATE_DIR "/var/lib/epochd"

/* These are the system's for root, and the calling user's own otherwise. */
void address_default_socket(char path[PATH_MAX]);
void address_default_state_dir(char path[PATH_MAX]);

/* Refuses a path that the kernel would cut short. */
bool address_check_path(const char *path, struct error *error);
/* For a Unix socket, and a path that has passed that check. These set errno. */
bool address_bind_path(int fd, const char *path);
bool address_connect_path(int fd, const char *path);
bool address_is_listened_on(const char *path);

struct endpoint {
    char host[LIMIT_ADDRESS_BYTES + 1]; /* without brackets */
    char port[sizeof "65535"];
};

/* Takes HOST:PORT or [IPV6]:PORT. */
bool address_split(const char *address, struct endpoint *endpoint, struct error *error);
/* Blocks. The caller frees the result with freeaddrinfo(). */
struct addrinfo *address_resolve(const char *address, struct error *error);
