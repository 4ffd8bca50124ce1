/* The bytes of a part, from one node to another, on connections and threads of their own. */
#pragma once

#include <uv.h>

#include "common/tls.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

struct transfers;

struct transfers *transfers_new(uv_loop_t *loop, const struct store *store, const struct key *key,
                                int64_t timeout_ms);
void transfers_set_bandwidth(struct transfers *transfers, uint64_t bandwidth);
/* Breaks off what is being sent. */
void transfers_free(struct transfers *transfers);

/* Takes over the socket and its TLS, and sends what is asked for on it. */
void transfers_serve(struct transfers *transfers, int fd, struct tls *tls);
/*
 * Performs a TASK_FETCH_PART, whose bytes are then those that crossed the network. Blocks; any
 * number of threads may call it at once.
 */
void transfers_fetch(struct transfers *transfers, struct task *task);
