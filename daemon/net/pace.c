#include "daemon/net/pace.h"

#include "proto/limits.h"

enum {
    US_PER_MS = 1000,
    US_PER_SECOND = 1000 * 1000,
};

struct rate {
    uint64_t per_second, at_once;
};

static const struct rate own_requests = {LIMIT_OWN_REQUEST_RATE, LIMIT_OWN_REQUEST_RATE};
static const struct rate user_requests = {LIMIT_USER_REQUEST_RATE, LIMIT_USER_REQUEST_RATE};
static const struct rate user_connections = {LIMIT_CONNECT_RATE, LIMIT_CONNECT_BURST};

/* Draws one, unless that would have to wait for longer than the patience. */
static bool draw(struct allowance *allowance, struct rate rate, uint64_t now_ms,
                 uint64_t patience_ms, uint64_t *wait_ms)
{
    uint64_t now_us = now_ms * US_PER_MS;
    uint64_t cost_us = US_PER_SECOND / rate.per_second;
    uint64_t owed_us =
        cost_us + (allowance->whole_at_us > now_us ? allowance->whole_at_us - now_us : 0);
    uint64_t credit_us = rate.at_once * cost_us;
    *wait_ms = owed_us > credit_us ? (owed_us - credit_us + US_PER_MS - 1) / US_PER_MS : 0;
    if (*wait_ms > patience_ms)
        return false;
    allowance->whole_at_us = now_us + owed_us;
    return true;
}

uint64_t pace_request_ms(struct user_pace *user, struct allowance *own, uint64_t now_ms)
{
    uint64_t wait_ms;
    if (!draw(own, own_requests, now_ms, 0, &wait_ms) &&
        !draw(&user->requests, user_requests, now_ms, 0, &wait_ms))
        draw(own, own_requests, now_ms, UINT64_MAX, &wait_ms);
    return wait_ms;
}

bool pace_connection(struct user_pace *user, uint64_t now_ms, uint64_t *wait_ms)
{
    return draw(&user->connections, user_connections, now_ms, LIMIT_CONNECT_WAIT_MS, wait_ms);
}

bool pace_is_whole(const struct user_pace *user, uint64_t now_ms)
{
    return user->requests.whole_at_us <= now_ms * US_PER_MS &&
           user->connections.whole_at_us <= now_ms * US_PER_MS;
}
