/* Socket paths and HOST:PORT, and where a daemon listens when it is not told. */
#pragma once

#include <netdb.h>
#include <stddef.h>
#include <sys/un.h>

#include "common/error.h"

#define SYSTEM_SOCKET "/run/epochd/epochd.sock"
#define SYSTEM_STATE_DIR "/var/lib/epochd"

/* These are the system's for root, and the calling user's own otherwise. */
void address_default_socket(char *path, size_t size);
void address_default_state_dir(char *path, size_t size);

/* Refuses a path that the kernel would cut short. */
bool address_from_path(struct sockaddr_un *address, const char *path, struct error *error);

struct endpoint {
    char host[LIMIT_ADDRESS_BYTES + 1]; /* without brackets */
    char port[sizeof "65535"];
};

/* Takes HOST:PORT or [IPV6]:PORT. */
bool address_split(const char *address, struct endpoint *endpoint, struct error *error);
/* Blocks. The caller frees the result with freeaddrinfo(). */
struct addrinfo *address_resolve(const char *address, struct error *error);
