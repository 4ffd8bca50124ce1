/* Where a daemon listens, and a client looks, when neither is told. */
#pragma once

#include <stddef.h>
#include <sys/un.h>

#include "proto/error.h"

#define SYSTEM_SOCKET "/run/epochd/epochd.sock"
#define SYSTEM_STATE_DIR "/var/lib/epochd"

/* These are the system's for root, and the calling user's own otherwise. */
void address_default_socket(char *path, size_t size);
void address_default_state_dir(char *path, size_t size);

/* Refuses a path that the kernel would cut short. */
bool address_from_path(struct sockaddr_un *address, const char *path, struct error *error);
