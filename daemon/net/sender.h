/* The holder's end of transfers: the connections of nodes that fetch, and threads to answer them.
 */
#pragma once

#include <uv.h>

#include "common/tls.h"
#include "daemon/store/store.h"

struct sender;

/* A connection ends when it has been idle, or has taken nothing, for `wait_ms`. */
struct sender *sender_new(uv_loop_t *loop, const struct store *store, int64_t wait_ms);
void sender_set_bandwidth(struct sender *sender, uint64_t bytes_per_second);
/* Takes over the socket and its TLS. */
void sender_add(struct sender *sender, int fd, struct tls *tls);
/* Breaks off what is being sent. */
void sender_free(struct sender *sender);
