/* Listening sockets. Callers can connect once one is open, and wait until it is started. */
#pragma once

#include <uv.h>

#include "common/error.h"

struct listener;

/* Takes over a non-blocking socket. */
typedef void listener_accepted(void *context, int fd);

/*
 * On the sockets that systemd has passed, and at `path` if there are none or `is_required`.
 * Refuses a path that another program listens on. Call it once.
 */
struct listener *listener_open_unix(uv_loop_t *loop, const char *path, bool is_required,
                                    struct error *error);
/* Of its first Unix socket. */
const char *listener_path(const struct listener *listener);
/* On every address that HOST:PORT stands for. For the error, `flag` chooses another. */
struct listener *listener_open_tcp(uv_loop_t *loop, const char *address, const char *flag,
                                   struct error *error);
void listener_start(struct listener *listener, listener_accepted *accepted, void *context);
/* Removes a Unix socket that it made. Accepts NULL. */
void listener_close(struct listener *listener);
