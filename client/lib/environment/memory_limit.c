#include "client/lib/environment/memory_limit.h"

#include <pthread.h>

/* A save comes between steps, when the memory that a step needs may have been given back. */
static int64_t bytes_below_peak(void)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static int64_t peak_shared, peak;
    /* Not a wait: a forked child may have inherited it locked. */
    if (pthread_mutex_trylock(&mutex) != 0)
        return 0;
    /* The kernel's own peak includes the slots. */
    int64_t shared = memory_room_proc_bytes("self/status", "RssShmem:");
    peak_shared = shared > peak_shared ? shared : peak_shared;
    int64_t highest = memory_room_proc_bytes("self/status", "VmHWM:") - peak_shared;
    peak = highest > peak ? highest : peak;
    int64_t below = peak - (memory_room_proc_bytes("self/status", "VmRSS:") - shared);
    pthread_mutex_unlock(&mutex);
    return below > 0 ? below : 0;
}

int64_t memory_limit_bytes_left(const struct memory_room *room)
{
    int64_t left = memory_room_cgroup_bytes(room);
    return left == INT64_MAX ? left : left - bytes_below_peak();
}

bool memory_limit_is_ample(const struct memory_room *room)
{
    return memory_room_spare_bytes(room) >= bytes_below_peak();
}
