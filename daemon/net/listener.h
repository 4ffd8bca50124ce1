/* Listening sockets. Callers can connect once one is open, and wait until it is started. */
#pragma once

#include <uv.h>

#include "proto/error.h"

struct listener;

/* Takes over a non-blocking socket. */
typedef void listener_accepted(void *context, int fd);

/* Refuses a socket that another daemon is using. */
struct listener *listener_open_unix(uv_loop_t *loop, const char *path, struct error *error);
/* On every address that HOST:PORT stands for. */
struct listener *listener_open_tcp(uv_loop_t *loop, const char *address, struct error *error);
void listener_start(struct listener *listener, listener_accepted *accepted, void *context);
/* Removes a Unix socket. Accepts NULL. */
void listener_close(struct listener *listener);
