/*
 * Threads for work that blocks. libuv's own pool has four for everything, so one large checkpoint
 * or one stuck disk would hold up all the rest.
 */
#pragma once

#include <uv.h>

struct pool;

typedef void pool_callback(void *context, void *item);

/*
 * Each item goes through `run` on a thread, and then through `finish` on the loop. Threads are
 * started as they are needed. With one thread, items finish in the order they were submitted.
 */
struct pool *pool_open(uv_loop_t *loop, const char *name, size_t max_threads, pool_callback *run,
                       pool_callback *finish, void *context);
void pool_submit(struct pool *pool, void *item);
/* One job, whose number is not 0, gets a quarter of the threads, and one user three quarters. */
void pool_submit_for(struct pool *pool, void *item, uint32_t uid, uint64_t job);
/* Before the first item: its threads get the CPU and the disk only after other programs. */
void pool_lower_priority(struct pool *pool);
/* Blocks until the items in flight have been run and finished. */
void pool_close(struct pool *pool);
