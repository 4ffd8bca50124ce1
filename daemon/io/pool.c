#include "daemon/io/pool.h"

#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/base/list.h"
#include "daemon/base/memory.h"

enum {
    /* Of the threads. The rest are free for others, however slow these are. */
    QUARTERS_FOR_A_JOB = 1,
    QUARTERS_FOR_A_USER = 3,
    /* Not the very lowest: on a machine that is always busy, a save must still get through. */
    NICENESS = 10,
    /* From linux/ioprio.h, which came only with Linux 5.15: the best-effort class, at level 7. */
    IO_PRIORITY = 2 << 13 | 7,
    IO_PRIORITY_OF_THREAD = 1,
};

struct work {
    struct list link;
    void *item;
    uint64_t job; /* or 0, and then the uid means nothing */
    uint32_t uid;
};

struct pool {
    const char *name;
    pool_callback *run, *finish;
    void *context;
    uv_async_t wake_loop;
    pthread_t *threads;
    size_t thread_count, max_threads;
    size_t in_flight;
    bool has_low_priority;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t wake_thread;
    struct list waiting, running, finished;
    bool closing;
};

/* The first that waits and whose job and user both have room. */
static struct work *next_work(const struct pool *pool)
{
    /* Work comes in runs of one job, so the last refusal spares most of the counting. */
    const struct work *full_job = NULL;
    const struct work *full_user = NULL;
    size_t quarter = pool->max_threads / 4;
    list_each (struct work, work, &pool->waiting, link) {
        if (!work->job)
            return work;
        if ((full_job && work->job == full_job->job) || (full_user && work->uid == full_user->uid))
            continue;
        size_t of_job = 0;
        size_t of_user = 0;
        list_each (struct work, other, &pool->running, link) {
            of_job += other->job == work->job;
            of_user += other->job && other->uid == work->uid;
        }
        if (of_user >= QUARTERS_FOR_A_USER * quarter)
            full_user = work;
        else if (of_job >= QUARTERS_FOR_A_JOB * quarter)
            full_job = work;
        else
            return work;
    }
    return NULL;
}

/* On Linux both are the thread's own, and pass to those that it starts. */
static void lower_priority(void)
{
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICENESS);
    syscall(SYS_ioprio_set, IO_PRIORITY_OF_THREAD, 0, IO_PRIORITY);
}

static void *serve(void *argument)
{
    struct pool *pool = argument;
    pthread_setname_np(pthread_self(), pool->name);
    if (pool->has_low_priority)
        lower_priority();
    pthread_mutex_lock(&pool->mutex);
    while (!pool->closing || !list_is_empty(&pool->waiting)) {
        struct work *work = next_work(pool);
        if (!work) {
            pthread_cond_wait(&pool->wake_thread, &pool->mutex);
            continue;
        }
        list_remove(&work->link);
        list_append(&pool->running, &work->link);
        pthread_mutex_unlock(&pool->mutex);
        pool->run(pool->context, work->item);
        pthread_mutex_lock(&pool->mutex);
        list_remove(&work->link);
        list_append(&pool->finished, &work->link);
        uv_async_send(&pool->wake_loop);
    }
    /* Some may be waiting for work of a job that has since been done. */
    pthread_cond_broadcast(&pool->wake_thread);
    pthread_mutex_unlock(&pool->mutex);
    return NULL;
}

static struct work *take_finished(struct pool *pool)
{
    pthread_mutex_lock(&pool->mutex);
    struct work *work = list_first(&pool->finished, struct work, link);
    if (work)
        list_remove(&work->link);
    pthread_mutex_unlock(&pool->mutex);
    return work;
}

static void deliver(uv_async_t *wake_loop)
{
    struct pool *pool = wake_loop->data;
    /* No more than were in flight, so that work which begets work cannot keep the loop here. */
    for (size_t left = pool->in_flight; left > 0; left--) {
        struct work *work = take_finished(pool);
        if (!work)
            return;
        pool->in_flight--;
        pool->finish(pool->context, work->item);
        free(work);
    }
}

/* Without even one thread nothing could ever finish, which is as fatal as having no memory. */
static void add_thread(struct pool *pool)
{
    if (pthread_create(&pool->threads[pool->thread_count], NULL, serve, pool) == 0)
        pool->thread_count++;
    else if (pool->thread_count == 0)
        abort();
}

struct pool *pool_open(uv_loop_t *loop, const char *name, size_t max_threads, pool_callback *run,
                       pool_callback *finish, void *context)
{
    struct pool *pool = memory_new(struct pool);
    *pool = (struct pool){.name = name,
                          .run = run,
                          .finish = finish,
                          .context = context,
                          .threads = memory_zeroed(max_threads, sizeof(pthread_t)),
                          .max_threads = max_threads,
                          .mutex = PTHREAD_MUTEX_INITIALIZER,
                          .wake_thread = PTHREAD_COND_INITIALIZER};
    list_init(&pool->waiting);
    list_init(&pool->running);
    list_init(&pool->finished);
    uv_async_init(loop, &pool->wake_loop, deliver);
    pool->wake_loop.data = pool;
    return pool;
}

void pool_lower_priority(struct pool *pool)
{
    pool->has_low_priority = true;
}

void pool_submit(struct pool *pool, void *item)
{
    pool_submit_for(pool, item, 0, 0);
}

void pool_submit_for(struct pool *pool, void *item, uint32_t uid, uint64_t job)
{
    struct work *work = memory_new(struct work);
    *work = (struct work){.item = item, .job = job, .uid = uid};
    if (++pool->in_flight > pool->thread_count && pool->thread_count < pool->max_threads)
        add_thread(pool);
    pthread_mutex_lock(&pool->mutex);
    list_append(&pool->waiting, &work->link);
    pthread_cond_signal(&pool->wake_thread);
    pthread_mutex_unlock(&pool->mutex);
}

static void free_pool(uv_handle_t *wake_loop)
{
    struct pool *pool = wake_loop->data;
    free(pool->threads);
    free(pool);
}

void pool_close(struct pool *pool)
{
    pthread_mutex_lock(&pool->mutex);
    pool->closing = true;
    pthread_cond_broadcast(&pool->wake_thread);
    pthread_mutex_unlock(&pool->mutex);
    for (size_t i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    deliver(&pool->wake_loop);
    uv_close((uv_handle_t *)&pool->wake_loop, free_pool);
}
