/*
 * How fast clients may ask. Each connection has a small token bucket of its own, which covers a
 * worker's heartbeats whatever else its user does, and beyond that uses its user's. When both are
 * empty it is made to wait, which loses nothing. All times are those of uv_now().
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* All zeros is a full one. */
struct token_bucket {
    uint64_t full_at_us; /* when it will be full again */
};

struct user_rate_limit {
    struct token_bucket requests, connections;
};

/* Counts a request that has come. Gives the time to leave its connection unread, usually 0. */
uint64_t rate_limit_request_ms(struct user_rate_limit *user, struct token_bucket *own,
                               uint64_t now_ms);
/* Gives a new connection a turn, and the time until then. Returns false if that is too far off. */
bool rate_limit_connection(struct user_rate_limit *user, uint64_t now_ms, uint64_t *wait_ms);
/* Whether forgetting it would change nothing. */
bool rate_limit_is_idle(const struct user_rate_limit *user, uint64_t now_ms);
