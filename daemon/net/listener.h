/* The daemon's Unix socket. */
#pragma once

#include "daemon/net/connection.h"

struct listener;

/* From here on clients can connect, and wait to be accepted. Refuses a socket that is in use. */
struct listener *listener_open(uv_loop_t *loop, const char *path, struct connections *connections,
                               struct error *error);
void listener_start(struct listener *listener);
/* Removes the socket. */
void listener_close(struct listener *listener);
