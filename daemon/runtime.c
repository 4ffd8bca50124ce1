#include "daemon/runtime.h"

#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include "daemon/core/checksum.h"
#include "daemon/log.h"
#include "daemon/net/listener.h"
#include "daemon/network.h"
#include "daemon/pool.h"
#include "proto/clock.h"
#include "proto/scope.h"

enum {
    THREADS_PER_POOL = 32,
    /* What connections leave for the store's walks. */
    RESERVED_DESCRIPTORS = 512,
};

static const int stop_signals[] = {SIGTERM, SIGINT};

static const char *const lane_names[LANE_COUNT] = {
    [LANE_QUICK] = "epochd-quick",   [LANE_BULK] = "epochd-bulk",
    [LANE_DRAIN] = "epochd-drain",   [LANE_ARCHIVE] = "epochd-archive",
    [LANE_NETWORK] = "epochd-fetch",
};

struct runtime {
    const struct config *config;
    struct error *error;
    uv_loop_t loop;
    struct store store;
    struct throttle drain_throttle;
    struct core *core;
    struct catalog *catalog;
    struct pool *pools[LANE_COUNT];
    struct clients *clients;
    struct listener *listener;
    struct network network;

    int64_t deadline_ms;
    uv_timer_t wake, stop_timer;
    uv_check_t tick;
    uv_signal_t signals[COUNT_OF(stop_signals)];

    struct blob *loopback; /* peer messages to this node, not yet delivered */
    size_t loopback_count;
    bool finished;
};

static void accepted(void *context, int fd)
{
    const struct runtime *runtime = context;
    clients_add(runtime->clients, fd, NULL);
}

static void become_ready(struct runtime *runtime)
{
    if (!runtime->listener)
        return;
    listener_start(runtime->listener, accepted, runtime);
    runtime->network.clients = runtime->clients;
    log_write(LOG_INFO, "epochd %s is ready: node %s, socket %s, state directory %s",
              PACKAGE_VERSION, runtime->config->node, runtime->config->socket, runtime->store.path);
    sd_notify(0, "READY=1");
}

static void send_to_peer(struct runtime *runtime, const struct action *action)
{
    if (action->node == runtime->store.node)
        array_append(runtime->loopback, runtime->loopback_count, action->message);
    else
        links_send(runtime->network.links, action->node, action->text, action->message);
}

static void feed(void *context, const struct event *event);

static void query_answered(void *context, struct query *query)
{
    feed(context, &(struct event){.kind = EVENT_QUERY_DONE, .query = query});
}

/* Threads may be busy or stuck, and cannot be joined. This is a crash, and as safe as one. */
static void give_up(const char *why)
{
    log_write(LOG_ERR, "%s", why);
    _exit(EXIT_FAILURE);
}

/* By job, so that a small save is never queued behind a large one. */
static void submit(const struct runtime *runtime, struct task *task)
{
    const struct job *job = &task->job;
    uint64_t group = XXH3_64bits_withSeed(job->key.text, strlen(job->key.text), job->uid) | 1;
    pool_submit_in_group(runtime->pools[store_lane(task)], task, group);
}

static void perform(struct runtime *runtime, const struct action *action)
{
    switch (action->kind) {
    case ACTION_READY:
        become_ready(runtime);
        break;
    case ACTION_FAILED:
        give_up(action->text);
        break;
    case ACTION_WINDING_DOWN:
        network_stop_listening(&runtime->network);
        runtime->catalog->interrupt(runtime->catalog);
        break;
    case ACTION_STOPPED:
        runtime->finished = true;
        break;
    case ACTION_SEND:
        clients_send(runtime->clients, action->connection, action->message, action->fd);
        break;
    case ACTION_CLOSE:
        clients_close(runtime->clients, action->connection);
        break;
    case ACTION_SEND_TO_PEER:
        send_to_peer(runtime, action);
        break;
    case ACTION_RUN_TASK:
        submit(runtime, action->task);
        break;
    case ACTION_RUN_QUERY:
        action->query->answered = query_answered;
        action->query->context = runtime;
        runtime->catalog->submit(runtime->catalog, action->query);
        break;
    case ACTION_LOG:
        log_write(action->priority, "%s", action->text);
        break;
    }
    free(action->text);
    free(action->subject.job);
}

static void step(struct runtime *runtime, const struct event *event)
{
    struct moment now = {clock_steady_ms(), clock_read_ms(CLOCK_REALTIME)};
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

    int64_t wait_ms = runtime->deadline_ms - clock_steady_ms();
    /* It repeats because libuv may run it just before it blocks, and then block for good. */
    uv_timer_start(&runtime->wake, do_nothing, wait_ms > 0 ? (uint64_t)wait_ms + 1 : 0, 1);
}

/*
 * libuv runs timers before it polls, so after a stall a timer would find every worker silent. The
 * timer therefore only wakes the loop, and the tick comes from here, after the input has been read.
 */
static void tick(uv_check_t *check)
{
    struct runtime *runtime = check->data;
    if (clock_steady_ms() >= runtime->deadline_ms)
        feed(runtime, &(struct event){.kind = EVENT_TICK});
}

static void run_task(void *context, void *item)
{
    const struct runtime *runtime = context;
    struct task *task = item;
    if (task->kind == TASK_FETCH_PART)
        transfers_fetch(runtime->network.transfers, task);
    else
        store_perform(&runtime->store, task);
}

static void task_finished(void *context, void *task)
{
    feed(context, &(struct event){.kind = EVENT_TASK_DONE, .task = task});
}

static void stop_now(uv_timer_t *timer)
{
    (void)timer;
    give_up("stopped with work unfinished; what was committed is safe");
}

static void on_signal(uv_signal_t *handle, int number)
{
    (void)number;
    struct runtime *runtime = handle->data;
    if (!runtime->listener)
        return;
    log_write(LOG_INFO, "stopping, once what was handed over is committed");
    sd_notify(0, "STOPPING=1");
    uv_timer_start(&runtime->stop_timer, stop_now, runtime->config->stop_timeout_ms, 0);
    feed(runtime, &(struct event){.kind = EVENT_STOP});
    listener_close(runtime->listener);
    runtime->listener = NULL;
    runtime->network.clients = NULL;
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
    const struct config *config = runtime->config;
    uint64_t seed;
    if (getentropy(&seed, sizeof seed) < 0)
        give_up("cannot get random bytes");
    return core_new(&(struct core_settings){
        .catalog_id = runtime->store.catalog,
        .seed = seed,
        .address = config->advertise,
        .domain = config->domain,
        .failure_timeout_ms = (int64_t)config->failure_timeout_ms,
        .has_archive = *config->archive != '\0',
        .node = runtime->store.node,
        .node_name = config->node,
        .release = PACKAGE_VERSION,
        .catalog = config->catalog,
        .state_dir = runtime->store.path,
        .state_inode = runtime->store.inode,
        .uid = geteuid(),
        .pid = (uint32_t)getpid(),
        .serves_all_users = runtime->store.serves_all_users,
        .tuning = {.snapshot_budget_bytes = config->snapshot_memory_bytes,
                   .archive_keep = (uint32_t)config->archive_keep,
                   .repair_after_ms = (int64_t)config->repair_after_ms},
        .max_connections = allow_connections(),
    });
}

static void serve(struct runtime *runtime)
{
    uv_loop_t *loop = &runtime->loop;
    runtime->core = new_core(runtime);
    runtime->drain_throttle.bytes_per_second = runtime->config->drain_bandwidth;
    runtime->store.drain_throttle = &runtime->drain_throttle;
    for (size_t i = 0; i < LANE_COUNT; i++) {
        runtime->pools[i] =
            pool_open(loop, lane_names[i], THREADS_PER_POOL, run_task, task_finished, runtime);
        if (i >= LANE_DRAIN)
            pool_give_way(runtime->pools[i]);
    }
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
    for (size_t i = 0; i < LANE_COUNT; i++)
        pool_close(runtime->pools[i]);
    core_free(runtime->core);
    free(runtime->loopback);
}

static void open_and_serve(struct runtime *runtime)
{
    struct error *error = runtime->error;
    const struct config *config = runtime->config;
    uv_loop_t *loop = &runtime->loop;
    struct network *network = &runtime->network;
    if (!network_open(network, loop, config, &runtime->store, feed, runtime, error))
        return;
    runtime->clients = clients_new(loop, feed, runtime);
    runtime->catalog = catalog_open(loop, config, network->calls, error);
    if (runtime->catalog)
        runtime->listener = listener_open_unix(loop, config->socket, error);
    if (runtime->listener && network_listen(network, loop, config, runtime->catalog, error)) {
        error->code = ERROR_NONE;
        serve(runtime);
    }
    listener_close(runtime->listener);
    clients_free(runtime->clients);
    network_close(network);
    if (runtime->catalog)
        runtime->catalog->close(runtime->catalog);
}

bool runtime_run(const struct config *config, struct error *error)
{
    struct runtime runtime = {.config = config, .error = error};
    if (!store_open(&runtime.store, config->state_dir, *config->archive ? config->archive : NULL,
                    error))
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
