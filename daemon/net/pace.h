/*
 * How fast clients may ask. Each connection has a small allowance of its own, which covers a
 * worker's heartbeats whatever else its user does, and beyond it draws on its user's. Past both it
 * is made to wait, which loses nothing. All times are those of uv_now().
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* All zeros is one that has not been drawn on. */
struct allowance {
    uint64_t whole_at_us; /* when all that was drawn will have come back */
};

struct user_pace {
    struct allowance requests, connections;
};

/* Counts a request that has come. Gives the time to leave its connection unread, usually 0. */
uint64_t pace_request_ms(struct user_pace *user, struct allowance *own, uint64_t now_ms);
/* Gives a new connection a turn, and the time until then. Returns false if that is too far off. */
bool pace_connection(struct user_pace *user, uint64_t now_ms, uint64_t *wait_ms);
/* Whether forgetting it would change nothing. */
bool pace_is_whole(const struct user_pace *user, uint64_t now_ms);
