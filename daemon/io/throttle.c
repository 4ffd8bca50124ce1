#include "daemon/io/throttle.h"

#include <poll.h>

#include "common/clock.h"

enum {
    SLICE_MS = 100
};

void throttle_set(struct throttle *throttle, uint64_t bytes_per_second)
{
    if (atomic_exchange(&throttle->bytes_per_second, bytes_per_second) != bytes_per_second)
        throttle->free_at_ns = 0;
}

void throttle_pass(struct throttle *throttle, size_t bytes, atomic_uint_fast64_t *progress)
{
    uint64_t rate = throttle ? throttle->bytes_per_second : 0;
    if (!rate)
        return;
    int64_t cost_ns = (int64_t)(bytes * UINT64_C(1000000000) / rate);
    int64_t now_ns = clock_steady_ns();
    int64_t free_at_ns = throttle->free_at_ns;
    int64_t turn_ns;
    do
        turn_ns = free_at_ns > now_ns ? free_at_ns : now_ns;
    while (!atomic_compare_exchange_weak(&throttle->free_at_ns, &free_at_ns, turn_ns + cost_ns));

    for (; throttle->bytes_per_second == rate; ++*progress) {
        int64_t left_ms = (turn_ns - clock_steady_ns()) / 1000000;
        if (left_ms <= 0)
            return;
        poll(NULL, 0, left_ms < SLICE_MS ? (int)left_ms : SLICE_MS);
    }
}
