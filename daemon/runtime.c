#include "daemon/runtime.h"

#include <sys/resource.h>
#include <systemd/sd-daemon.h>
#include <time.h>

#include "daemon/catalog/catalog.h"
#include "daemon/log.h"
#include "daemon/net/listener.h"
#include "daemon/pool.h"
#include "daemon/store/store.h"
#include "proto/scope.h"

enum {
    THREADS_PER_POOL = 16,
    /* What connections leave for the store's walks. */
    RESERVED_DESCRIPTORS = 512,
};

static const int stop_signals[] = {SIGTERM, SIGINT};

struct runtime {
    const struct config *config;
    struct error *error;
    uv_loop_t loop;
    struct store store;
    struct core *core;
    struct catalog *catalog;
    struct pool *quick_pool, *bulk_pool;
    struct connections *connections;
    struct listener *listener;

    int64_t deadline_ms;
    uv_timer_t wake, stop_timer;
    uv_check_t tick;
    uv_signal_t signals[COUNT_OF(stop_signals)];

    struct blob *loopback; /* peer messages to this node, not yet delivered */
    size_t loopback_count;
    bool finished;
};

static int64_t clock_ms(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * INT64_C(1000) + time.tv_nsec / 1000000;
}

static void become_ready(struct runtime *runtime)
{
    if (!runtime->listener)
        return;
    listener_start(runtime->listener);
    log_write(LOG_INFO, "epochd %s is ready: node %s, socket %s, state directory %s",
              PACKAGE_VERSION, runtime->config->node, runtime->config->socket, runtime->store.path);
    sd_notify(0, "READY=1");
}

static void send_to_peer(struct runtime *runtime, const struct action *action)
{
    /* With no link to it, another node is simply out of reach, which the core is built for. */
    if (action->node == runtime->store.node)
        array_append(runtime->loopback, runtime->loopback_count, action->message);
    else
        free(action->message.data);
}

static void perform(struct runtime *runtime, const struct action *action)
{
    switch (action->kind) {
    case ACTION_READY:
        become_ready(runtime);
        break;
    case ACTION_FAILED:
        error_set(runtime->error, ERROR_UNAVAILABLE, "%s", action->text);
        runtime->finished = true;
        break;
    case ACTION_STOPPED:
        runtime->finished = true;
        break;
    case ACTION_SEND:
        connection_send(runtime->connections, action->connection, action->message, action->fd);
        break;
    case ACTION_CLOSE:
        connection_close(runtime->connections, action->connection);
        break;
    case ACTION_SEND_TO_PEER:
        send_to_peer(runtime, action);
        break;
    case ACTION_RUN_TASK:
        pool_submit(store_is_bulk_work(action->task) ? runtime->bulk_pool : runtime->quick_pool,
                    action->task);
        break;
    case ACTION_RUN_QUERY:
        runtime->catalog->submit(runtime->catalog, action->query);
        break;
    case ACTION_LOG:
        log_write(action->priority, "%s", action->text);
        break;
    }
    free(action->text);
}

static void step(struct runtime *runtime, const struct event *event)
{
    struct moment now = {clock_ms(CLOCK_MONOTONIC), clock_ms(CLOCK_REALTIME)};
    runtime->deadline_ms = core_step(runtime->core, event, now);
    /* Only the last step's word counts: a message still on its way may bring new work. */
    runtime->finished = false;
    for (struct action action; core_next_action(runtime->core, &action);)
        perform(runtime, &action);
}

static void do_nothing(uv_timer_t *timer)
{
    (void)timer;
}

static void feed(void *context, const struct event *event)
{
    struct runtime *runtime = context;
    step(runtime, event);
    for (size_t i = 0; i < runtime->loopback_count; i++) {
        struct blob message = runtime->loopback[i];
        step(runtime, &(struct event){.kind = EVENT_PEER_MESSAGE,
                                      .node = runtime->store.node,
                                      .data = message.data,
                                      .size = message.size});
        free(message.data);
    }
    runtime->loopback_count = 0;

    int64_t wait_ms = runtime->deadline_ms - clock_ms(CLOCK_MONOTONIC);
    if (runtime->deadline_ms == CORE_NO_DEADLINE)
        uv_timer_stop(&runtime->wake);
    else /* It repeats because libuv may run it just before it blocks, and then block for good. */
        uv_timer_start(&runtime->wake, do_nothing, wait_ms > 0 ? (uint64_t)wait_ms + 1 : 0, 1);
}

/*
 * libuv runs timers before it polls, so after a stall a timer would find every worker silent. The
 * timer therefore only wakes the loop, and the tick comes from here, after the input has been read.
 */
static void tick(uv_check_t *check)
{
    struct runtime *runtime = check->data;
    if (runtime->deadline_ms != CORE_NO_DEADLINE &&
        clock_ms(CLOCK_MONOTONIC) >= runtime->deadline_ms)
        feed(runtime, &(struct event){.kind = EVENT_TICK});
}

static void run_task(void *context, void *task)
{
    const struct runtime *runtime = context;
    store_perform(&runtime->store, task);
}

static void task_finished(void *context, void *task)
{
    feed(context, &(struct event){.kind = EVENT_TASK_DONE, .task = task});
}

static void query_answered(void *context, struct query *query)
{
    feed(context, &(struct event){.kind = EVENT_QUERY_DONE, .query = query});
}

/* A thread that is stuck in the kernel cannot be joined. This is a crash, and as safe as one. */
static void stop_now(uv_timer_t *timer)
{
    (void)timer;
    log_write(LOG_ERR, "stopped with work unfinished; what was committed is safe");
    _exit(EXIT_FAILURE);
}

static void on_signal(uv_signal_t *handle, int number)
{
    (void)number;
    struct runtime *runtime = handle->data;
    if (!runtime->listener)
        return;
    log_write(LOG_INFO, "stopping, once what was handed over is committed");
    sd_notify(0, "STOPPING=1");
    listener_close(runtime->listener);
    runtime->listener = NULL;
    uv_timer_start(&runtime->stop_timer, stop_now, runtime->config->stop_timeout_ms, 0);
    feed(runtime, &(struct event){.kind = EVENT_STOP});
}

static size_t allow_connections(void)
{
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    rlim_t spare = files.rlim_cur / 2 < RESERVED_DESCRIPTORS
                       ? files.rlim_cur / 2
                       : files.rlim_cur - RESERVED_DESCRIPTORS;
    return spare < LIMIT_CONNECTIONS ? spare : LIMIT_CONNECTIONS;
}

static struct core *new_core(const struct runtime *runtime)
{
    return core_new(&(struct core_settings){
        .node = runtime->store.node,
        .node_name = runtime->config->node,
        .release = PACKAGE_VERSION,
        .catalog = runtime->config->catalog,
        .state_dir = runtime->store.path,
        .state_inode = runtime->store.inode,
        .uid = geteuid(),
        .pid = (uint32_t)getpid(),
        .serves_all_users = runtime->store.serves_all_users,
        .snapshot_budget_bytes = runtime->config->snapshot_memory_bytes,
        .max_connections = allow_connections(),
    });
}

static void serve(struct runtime *runtime)
{
    uv_loop_t *loop = &runtime->loop;
    runtime->core = new_core(runtime);
    runtime->quick_pool =
        pool_open(loop, "epochd-quick", THREADS_PER_POOL, run_task, task_finished, runtime);
    runtime->bulk_pool =
        pool_open(loop, "epochd-bulk", THREADS_PER_POOL, run_task, task_finished, runtime);
    uv_timer_init(loop, &runtime->wake);
    uv_timer_init(loop, &runtime->stop_timer);
    uv_check_init(loop, &runtime->tick);
    runtime->tick.data = runtime;
    uv_check_start(&runtime->tick, tick);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_signal_init(loop, &runtime->signals[i]);
        runtime->signals[i].data = runtime;
        uv_signal_start(&runtime->signals[i], on_signal, stop_signals[i]);
    }

    feed(runtime, &(struct event){.kind = EVENT_START});
    while (!runtime->finished)
        uv_run(loop, UV_RUN_ONCE);

    for (size_t i = 0; i < COUNT_OF(stop_signals); i++)
        uv_close((uv_handle_t *)&runtime->signals[i], NULL);
    uv_close((uv_handle_t *)&runtime->tick, NULL);
    uv_close((uv_handle_t *)&runtime->stop_timer, NULL);
    uv_close((uv_handle_t *)&runtime->wake, NULL);
    pool_close(runtime->bulk_pool);
    pool_close(runtime->quick_pool);
    core_free(runtime->core);
    free(runtime->loopback);
}

static void open_and_serve(struct runtime *runtime)
{
    struct error *error = runtime->error;
    runtime->catalog =
        catalog_open_embedded(&runtime->loop, runtime->store.path, query_answered, runtime, error);
    if (!runtime->catalog)
        return;
    runtime->connections = connections_new(&runtime->loop, feed, runtime);
    runtime->listener =
        listener_open(&runtime->loop, runtime->config->socket, runtime->connections, error);
    if (runtime->listener) {
        error->code = ERROR_NONE;
        serve(runtime);
    }
    if (runtime->listener)
        listener_close(runtime->listener);
    connections_free(runtime->connections);
    runtime->catalog->close(runtime->catalog);
}

bool runtime_run(const struct config *config, struct error *error)
{
    struct runtime runtime = {.config = config, .error = error};
    if (!store_open(&runtime.store, config->state_dir, error))
        return false;
    int result = uv_loop_init(&runtime.loop);
    if (result < 0) {
        error_set_system(error, -result, "cannot make an event loop");
    } else {
        open_and_serve(&runtime);
        uv_run(&runtime.loop, UV_RUN_DEFAULT);
        uv_loop_close(&runtime.loop);
    }
    store_close(&runtime.store);
    return !error->code;
}
