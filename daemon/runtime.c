#include "daemon/runtime.h"

#include <sys/random.h>
#include <sys/resource.h>
#include <syslog.h>
#include <unistd.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/alive_stamp.h"
#include "daemon/archive/archive.h"
#include "daemon/archive/backend.h"
#include "daemon/catalog/catalog.h"
#include "daemon/catalog/listings.h"
#include "daemon/catalog/open.h"
#include "daemon/catalog/server.h"
#include "daemon/config/config.h"
#include "daemon/config/load.h"
#include "daemon/config/reload.h"
#include "daemon/core/core.h"
#include "daemon/core/state/state.h"
#include "daemon/driver.h"
#include "daemon/io/log.h"
#include "daemon/io/pool.h"
#include "daemon/io/throttle.h"
#include "daemon/model/archive_options.h"
#include "daemon/model/event.h"
#include "daemon/model/settings.h"
#include "daemon/monitor/metrics.h"
#include "daemon/monitor/monitor.h"
#include "daemon/monitor/service.h"
#include "daemon/net/clients.h"
#include "daemon/net/listener.h"
#include "daemon/net/network.h"
#include "daemon/net/transfer.h"
#include "daemon/on_demand.h"
#include "daemon/stop_triggers.h"
#include "daemon/store/open.h"
#include "daemon/store/store.h"

struct runtime {
    struct config *config;
    const struct config_flags *flags;
    struct error *error;
    uv_loop_t loop;
    struct service *service;

    struct store store;
    struct archive archive;
    enum {
        STORE_OPENING,
        STORE_OPEN,
        STORE_REFUSED,
    } opening;
    struct throttle save_throttle, scrub_throttle;

    struct driver driver;
    struct network network;
    struct keyring_text keys;
    struct server *server;     /* of the catalog; NULL once it is winding down */
    struct listener *listener; /* NULL once it is stopping */
    struct monitor *monitor;   /* or NULL */
    struct observed observed;

    uv_timer_t stop_timer;
    struct stop_triggers *stop_triggers;
};

static void accepted(void *context, int fd)
{
    const struct runtime *runtime = context;
    stop_triggers_note_client(runtime->stop_triggers);
    clients_add(runtime->driver.clients, fd, NULL);
}

static void become_ready(void *context)
{
    struct runtime *runtime = context;
    if (!runtime->listener)
        return;
    listener_start(runtime->listener, accepted, runtime);
    runtime->network.clients = runtime->driver.clients;
    log_write(LOG_INFO, "epochd %s is ready: node %s, socket %s, state directory %s",
              PACKAGE_VERSION, runtime->config->node, listener_path(runtime->listener),
              runtime->store.path);
    service_tell_ready(runtime->service);
    if (runtime->flags->starter == STARTER_CLIENT)
        on_demand_tell_ready();
}

static void serve_catalog(void *context, int fd, struct tls *tls)
{
    const struct runtime *runtime = context;
    server_add(runtime->server, fd, tls);
}

static void stop_serving_nodes(void *context)
{
    struct runtime *runtime = context;
    network_stop_listening(&runtime->network);
    if (runtime->server)
        server_free(runtime->server);
    runtime->server = NULL;
}

static void stop_now(uv_timer_t *timer)
{
    (void)timer;
    driver_give_up("stopped with work unfinished; what was committed is safe");
}

static void begin_to_stop(void *context)
{
    struct runtime *runtime = context;
    if (!runtime->listener)
        return;
    log_write(LOG_INFO, "stopping, once what was handed over is committed");
    service_tell_stopping(runtime->service, runtime->config->stop_timeout_ms);
    uv_timer_start(&runtime->stop_timer, stop_now, runtime->config->stop_timeout_ms, 0);
    driver_feed(&runtime->driver, &(struct event){.kind = EVENT_STOP});
    listener_close(runtime->listener);
    runtime->listener = NULL;
    runtime->network.clients = NULL;
}

static struct tuning tuning_of(const struct config *config)
{
    return (struct tuning){
        .snapshot_budget_bytes = config->snapshot_memory_bytes,
        .quota = {.disk_bytes = config->user_disk_bytes,
                  .snapshot_bytes = config->user_snapshot_bytes,
                  .connections = config->user_connections},
        .reserve_bytes = config->disk_reserve.bytes,
        .reserve_percent = config->disk_reserve.percent,
        .archive_keep = (uint32_t)config->archive_keep,
        .repair_after_ms = (int64_t)config->repair_after_ms,
        .stall_after_ms = (int64_t)config->stall_after_ms,
        .expire_after_ms = (int64_t)config->expire_after_ms,
        .keep_in_memory_ms = (int64_t)config->keep_in_memory_ms,
        .keep_finished_ms = (int64_t)config->keep_finished_ms,
        .scrub_every_ms = (int64_t)config->scrub_every_ms,
        .stop_timeout_ms = (int64_t)config->stop_timeout_ms,
    };
}

/* All that a reload may change, apart from the core and the log. */
static void tune_outside_the_core(struct runtime *runtime)
{
    const struct config *config = runtime->config;
    throttle_set(&runtime->save_throttle, config->save_bandwidth);
    throttle_set(&runtime->scrub_throttle, config->scrub_bandwidth);
    transfers_set_bandwidth(runtime->network.transfers, config->copy_bandwidth);
    runtime->observed.labels = (enum labels)config->metrics_labels;
}

static void reloading(void *context)
{
    const struct runtime *runtime = context;
    service_tell_reloading(runtime->service);
}

static void reloaded(void *context, bool succeeded)
{
    struct runtime *runtime = context;
    struct tuning tuning = tuning_of(runtime->config);
    runtime->observed.reload_failed = !succeeded;
    tune_outside_the_core(runtime);
    driver_feed(&runtime->driver, &(struct event){.kind = EVENT_RETUNE, .tuning = &tuning});
    service_tell_reloaded(runtime->service, succeeded);
}

static size_t allow_connections(void)
{
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    return config_connection_limit();
}

static struct core *new_core(const struct runtime *runtime)
{
    const struct config *config = runtime->config;
    uint64_t seed;
    if (getentropy(&seed, sizeof seed) < 0)
        driver_give_up("cannot get random bytes");
    return core_new(&(struct core_settings){
        .catalog_id = runtime->store.catalog,
        .seed = seed,
        .address = config->advertise,
        .domain = config->domain,
        .failure_timeout_ms = (int64_t)config->failure_timeout_ms,
        .idle_timeout_ms = (int64_t)config->idle_timeout_ms,
        .archive = *config->archive ? config->archive : NULL,
        .serves_catalog = *config->advertise && catalog_is_embedded(config),
        .known_nodes = runtime->store.known_nodes,
        .is_volatile = runtime->store.is_volatile,
        .last_alive_ms = alive_stamp_read_ms(runtime->store.lock_fd),
        .node = runtime->store.node,
        .node_name = config->node,
        .keys = *config->listen ? runtime->keys.text : NULL,
        .release = PACKAGE_VERSION,
        .catalog = config->catalog,
        .state_dir = runtime->store.path,
        .state_inode = runtime->store.inode,
        .uid = geteuid(),
        .pid = (uint32_t)getpid(),
        .serves_all_users = runtime->store.serves_all_users,
        .tuning = tuning_of(config),
        .max_connections = allow_connections(),
    });
}

static void serve(struct runtime *runtime)
{
    uv_loop_t *loop = &runtime->loop;
    struct driver *driver = &runtime->driver;
    runtime->store.save_throttle = &runtime->save_throttle;
    runtime->store.scrub_throttle = &runtime->scrub_throttle;
    tune_outside_the_core(runtime);
    runtime->keys = keyring_describe(&runtime->network.keys);
    runtime->observed.core = driver->core = new_core(runtime);
    service_watch(runtime->service, driver->core);

    struct reload *reload =
        reload_open(loop, runtime->config, runtime->flags, reloading, reloaded, runtime);
    uv_timer_init(loop, &runtime->stop_timer);
    runtime->stop_triggers =
        stop_triggers_open(loop, runtime->flags->starter, runtime->config->idle_timeout_ms,
                           driver->core, begin_to_stop, runtime);
    struct alive_stamp *alive_stamp = alive_stamp_open(loop, runtime->store.lock_fd, driver->core);

    driver_start(driver, loop);
    while (!driver->finished)
        uv_run(loop, UV_RUN_ONCE);

    alive_stamp_close(alive_stamp);
    stop_triggers_close(runtime->stop_triggers);
    uv_close((uv_handle_t *)&runtime->stop_timer, NULL);
    reload_close(reload);
    driver_close(driver);
    service_watch(runtime->service, NULL);
    core_free(driver->core);
}

static bool open_listeners(struct runtime *runtime, struct error *error)
{
    const struct config *config = runtime->config;
    uv_loop_t *loop = &runtime->loop;
    runtime->server = server_new(loop, catalog_is_embedded(config) ? runtime->driver.catalog : NULL,
                                 config->node, (int64_t)config->failure_timeout_ms);
    runtime->listener =
        listener_open_unix(loop, config->socket, config_was_given(config, config->socket), error);
    if (!runtime->listener ||
        !network_listen(&runtime->network, loop, config, serve_catalog, runtime, error))
        return false;
    if (*config->metrics)
        runtime->monitor = monitor_open(loop, config->metrics, &runtime->observed, error);
    return runtime->monitor || !*config->metrics;
}

static bool open_and_serve(struct runtime *runtime, struct error *error)
{
    uv_loop_t *loop = &runtime->loop;
    struct network *network = &runtime->network;
    struct driver *driver = &runtime->driver;
    if (!network_open(network, loop, runtime->config, &runtime->store, driver_feed, driver, error))
        return false;
    struct catalog *catalog = catalog_open(loop, runtime->config, network->connector, error);
    *driver = (struct driver){.store = &runtime->store,
                              .archive = &runtime->archive,
                              .catalog = listings_limit(catalog),
                              .clients = clients_new(loop, driver_feed, driver),
                              .network = network,
                              .on_ready = become_ready,
                              .on_winding_down = stop_serving_nodes,
                              .owner = runtime,
                              .arguments = runtime->flags->arguments};
    bool opened = driver->catalog && open_listeners(runtime, error);
    if (opened)
        serve(runtime);
    monitor_close(runtime->monitor);
    listener_close(runtime->listener);
    clients_free(driver->clients);
    stop_serving_nodes(runtime);
    network_close(network);
    if (driver->catalog)
        driver->catalog->close(driver->catalog);
    return opened;
}

static void open_store_on_thread(void *context, void *opened)
{
    struct runtime *runtime = context;
    const struct config *config = runtime->config;
    *(bool *)opened = store_open(&runtime->store, config->state_dir, runtime->error);
}

static void store_opened(void *context, void *opened)
{
    struct runtime *runtime = context;
    runtime->opening = *(bool *)opened ? STORE_OPEN : STORE_REFUSED;
}

/* After a crash there may be much to remove, and meanwhile the loop asks systemd for time. */
static bool open_store(struct runtime *runtime)
{
    bool opened;
    struct pool *pool =
        pool_open(&runtime->loop, "epochd-start", 1, open_store_on_thread, store_opened, runtime);
    pool_submit(pool, &opened);
    while (runtime->opening == STORE_OPENING)
        uv_run(&runtime->loop, UV_RUN_ONCE);
    pool_close(pool);
    return runtime->opening == STORE_OPEN;
}

bool runtime_run(struct config *config, const struct config_flags *flags, struct error *error)
{
    struct runtime runtime = {.config = config, .flags = flags, .error = error};
    int result = uv_loop_init(&runtime.loop);
    if (result < 0) {
        error_set_system(error, -result, "cannot make an event loop");
        return false;
    }

    runtime.service = service_open(&runtime.loop);
    struct archive_options options = config_archive_options(config);
    bool served =
        archive_start(&runtime.archive, config->archive, &options, &runtime.store, error) &&
        open_store(&runtime) && open_and_serve(&runtime, error);
    archive_stop(&runtime.archive);
    service_close(runtime.service);
    uv_run(&runtime.loop, UV_RUN_DEFAULT);
    uv_loop_close(&runtime.loop);
    if (runtime.opening == STORE_OPEN)
        store_close(&runtime.store);
    return served;
}
