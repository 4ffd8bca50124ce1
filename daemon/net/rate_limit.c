#include "daemon/net/rate_limit.h"

#include "proto/limits.h"

enum {
    US_PER_MS = 1000,
    US_PER_SECOND = 1000 * 1000,
};

struct rate {
    uint64_t per_second, burst;
};

static const struct rate own_requests = {LIMIT_OWN_REQUEST_RATE, LIMIT_OWN_REQUEST_RATE};
static const struct rate user_requests = {LIMIT_USER_REQUEST_RATE, LIMIT_USER_REQUEST_RATE};
static const struct rate user_connections = {LIMIT_CONNECT_RATE, LIMIT_CONNECT_BURST};

/* Takes none if the wait for it would be longer than `most_wait_ms`. */
static bool take_token(struct token_bucket *bucket, struct rate rate, uint64_t now_ms,
                       uint64_t most_wait_ms, uint64_t *wait_ms)
{
    uint64_t now_us = now_ms * US_PER_MS;
    uint64_t cost_us = US_PER_SECOND / rate.per_second;
    uint64_t owed_us = cost_us + (bucket->full_at_us > now_us ? bucket->full_at_us - now_us : 0);
    uint64_t credit_us = rate.burst * cost_us;
    *wait_ms = owed_us > credit_us ? (owed_us - credit_us + US_PER_MS - 1) / US_PER_MS : 0;
    if (*wait_ms > most_wait_ms)
        return false;
    bucket->full_at_us = now_us + owed_us;
    return true;
}

uint64_t rate_limit_request_ms(struct user_rate_limit *user, struct token_bucket *own,
                               uint64_t now_ms)
{
    uint64_t wait_ms;
    if (!take_token(own, own_requests, now_ms, 0, &wait_ms) &&
        !take_token(&user->requests, user_requests, now_ms, 0, &wait_ms))
        take_token(own, own_requests, now_ms, UINT64_MAX, &wait_ms);
    return wait_ms;
}

bool rate_limit_connection(struct user_rate_limit *user, uint64_t now_ms, uint64_t *wait_ms)
{
    return take_token(&user->connections, user_connections, now_ms, LIMIT_CONNECT_WAIT_MS, wait_ms);
}

bool rate_limit_is_idle(const struct user_rate_limit *user, uint64_t now_ms)
{
    return user->requests.full_at_us <= now_ms * US_PER_MS &&
           user->connections.full_at_us <= now_ms * US_PER_MS;
}
