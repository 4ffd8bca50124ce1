/* Calls to other daemons, made on threads, since looking up a name blocks. */
#pragma once

#include "daemon/net/connection.h"

struct calls;

/* On success `tls` is not NULL, and it and `fd` are the callee's. Never called at once. */
typedef void call_ended(void *owner, int fd, struct tls *tls, const struct error *error);

struct calls *calls_new(uv_loop_t *loop, const struct key *key, int64_t timeout_ms);
void calls_make(struct calls *calls, const char *address, enum tls_purpose purpose,
                call_ended *ended, void *owner);
/* Breaks off those under way, whose owners are not told. */
void calls_free(struct calls *calls);
