/* Connects to other daemons, on threads, since looking up a name blocks. */
#pragma once

#include "daemon/net/connection.h"

struct connector;

/* On success `tls` is not NULL, and it and `fd` are the callee's. Never called at once. */
typedef void connect_callback(void *owner, int fd, struct tls *tls, const struct error *error);

struct connector *connector_new(uv_loop_t *loop, const struct key *key, int64_t timeout_ms);
void connector_connect(struct connector *connector, const char *address, enum tls_purpose purpose,
                       connect_callback *ended, void *owner);
/* Cancels the attempts under way, whose owners are not told. */
void connector_free(struct connector *connector);
