#include "daemon/alive_stamp.h"

#include <sys/stat.h>

#include "daemon/base/memory.h"
#include "daemon/io/loop.h"
#include "daemon/io/pool.h"

enum {
    INTERVAL_MS = 500
};

struct alive_stamp {
    uv_timer_t timer;
    struct pool *pool;
    const struct core *core;
    int fd;
    bool is_busy;
};

int64_t alive_stamp_read_ms(int fd)
{
    struct stat status = {0};
    fstat(fd, &status);
    return status.st_mtim.tv_sec * INT64_C(1000) + status.st_mtim.tv_nsec / 1000000;
}

/* With no fsync, which would hold up saves. The file system writes it within seconds. */
static void touch(void *context, void *item)
{
    (void)item;
    const struct alive_stamp *stamp = context;
    futimens(stamp->fd, NULL);
}

static void touched(void *context, void *item)
{
    (void)item;
    struct alive_stamp *stamp = context;
    stamp->is_busy = false;
}

static void on_timer(uv_timer_t *timer)
{
    struct alive_stamp *stamp = timer->data;
    if (stamp->is_busy || !core_has_attempts(stamp->core))
        return;
    stamp->is_busy = true;
    pool_submit(stamp->pool, NULL);
}

struct alive_stamp *alive_stamp_open(uv_loop_t *loop, int fd, const struct core *core)
{
    struct alive_stamp *stamp = memory_new(struct alive_stamp);
    *stamp = (struct alive_stamp){.core = core, .fd = fd};
    stamp->pool = pool_open(loop, "epochd-alive", 1, touch, touched, stamp);
    loop_timer_init(loop, &stamp->timer, stamp);
    uv_timer_start(&stamp->timer, on_timer, INTERVAL_MS, INTERVAL_MS);
    return stamp;
}

void alive_stamp_close(struct alive_stamp *stamp)
{
    pool_close(stamp->pool);
    uv_close((uv_handle_t *)&stamp->timer, loop_free_owner);
}
