/* A cap on the bytes a second that many threads move together. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

struct throttle {
    atomic_uint_fast64_t bytes_per_second; /* 0 for no cap */
    _Atomic int64_t free_at_ns;
};

/* At any time. A new rate lets through those that wait under the old one. */
void throttle_set(struct throttle *throttle, uint64_t bytes_per_second);
/* Waits for the turn of these bytes, and counts `progress` up meanwhile. Accepts NULL. */
void throttle_pass(struct throttle *throttle, size_t bytes, atomic_uint_fast64_t *progress);
