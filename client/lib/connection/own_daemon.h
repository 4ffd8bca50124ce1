/* The user's own daemon, which is started when a client needs it and ends when it has been idle. */
#pragma once

#include <limits.h>
#include <stdint.h>

#include "common/error.h"

/* Whether this node is meant to have a daemon that a client cannot start. The error says which. */
bool own_daemon_would_hide(struct error *error);
/* Gives its socket. Fails if this process must not use it, with the way out. */
bool own_daemon_locate(char socket[PATH_MAX], struct error *error);

struct own_daemon_wait {
    int64_t timeout_ms;
    int (*interrupted)(void *context); /* or NULL */
    void *context;
};

/* Blocks until the socket is listened on. Any number of processes may do this at once. */
bool own_daemon_start(const char *socket, const struct own_daemon_wait *wait, struct error *error);

/* A link to the daemon that `epochctl run` has started for this Slurm job, if this is in one. */
bool own_daemon_link_of_allocation(char link[PATH_MAX]);
