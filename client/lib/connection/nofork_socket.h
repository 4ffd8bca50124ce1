/*
 * A socket that a forked child does not inherit. A data loader that held a copy would keep a dead
 * worker looking alive.
 */
#pragma once

#include <stdbool.h>

struct nofork_socket {
    int fd; /* -1 in a forked child */
    struct nofork_socket *next;
};

/* Returns false with errno set. The struct must not move until it is closed. */
bool nofork_socket_open(struct nofork_socket *handle, int family, int flags);
void nofork_socket_close(struct nofork_socket *handle);
