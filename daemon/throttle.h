/* A cap on the bytes a second that many threads move together. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

struct throttle {
    atomic_uint_fast64_t bytes_per_second; /* 0 for no cap; may change at any time */
    _Atomic int64_t free_at_ns;
};

/* Waits for the turn of these bytes, and counts `progress` up meanwhile. Accepts NULL. */
void throttle_pass(struct throttle *throttle, size_t bytes, atomic_uint_fast64_t *progress);
