/*
 * A socket that a forked child does not inherit. A data loader that held a copy would keep a dead
 * worker looking alive.
 */
#pragma once

#include <stdbool.h>

struct private_socket {
    int fd; /* -1 in a forked child */
    struct private_socket *next;
};

/* Returns false with errno set. The struct must not move until it is closed. */
bool private_socket_open(struct private_socket *private, int family, int flags);
void private_socket_close(struct private_socket *private);
