/* Calling a daemon over TCP, in the caller's thread and with the caller's way of waiting. */
#pragma once

#include "common/tls.h"

struct dialer {
    /* Closes the last socket, if any, and makes a non-blocking one. Returns -1 with errno set. */
    int (*open_socket)(void *context, int family);
    /* Waits for poll() events on that socket. */
    bool (*await)(void *context, short events, struct error *error);
    void *context;
};

/* Tries each address of the host in turn. The caller closes the last socket, even on failure. */
struct tls *dial(const struct dialer *dialer, const char *address, const struct key *key,
                 enum tls_purpose purpose, struct error *error);
