#include "tests/sim/host.h"

#include <string.h>

#include "common/text.h"
#include "tests/sim/agenda.h"
#include "tests/sim/catalog.h"
#include "tests/sim/chance.h"
#include "tests/sim/client.h"
#include "tests/sim/disk.h"
#include "tests/sim/links.h"
#include "tests/sim/plan.h"
#include "tests/sim/store.h"
#include "tests/sim/tally.h"
#include "tests/sim/trace.h"

enum {
    STEADY_START_MS = 1000 * 1000,
    MAX_CONNECTIONS = 1024,
};

static struct {
    struct host *hosts;
    struct list daemons;
    struct tuning tuning;
} cluster;

void hosts_create(void)
{
    cluster.hosts = memory_zeroed(plan.host_count, sizeof(struct host));
    list_init(&cluster.daemons);
    cluster.tuning = plan.tuning;
    for (size_t i = 0; i < plan.host_count; i++) {
        struct host *host = &cluster.hosts[i];
        host->index = i;
        text_format(host->name, sizeof host->name, "n%zu", i);
        text_copy(host->address, sizeof host->address, host->name);
        host->clock_error_ms = chance_between(-plan.clock_error_ms, plan.clock_error_ms);
        host->disk = disk_new(host->name);
        host->disk->is_volatile = i < MOST_HOSTS && plan.volatile_hosts >> i & 1;
    }
}

struct host *host_at(size_t index)
{
    return &cluster.hosts[index];
}

struct host *host_any(void)
{
    return host_at(chance_below(plan.host_count));
}

struct host *host_with_address(const char *address)
{
    uint64_t index;
    if (!address || !*address || !text_to_number(address + 1, plan.host_count - 1, &index))
        return NULL;
    for (size_t i = 0; i < plan.host_count; i++) {
        struct host *host = host_at((index + i) % plan.host_count);
        if (strcmp(host->address, address) == 0)
            return host;
    }
    return NULL;
}

int64_t host_clock_ms(const struct host *host)
{
    return UNIX_START_MS + now_ms() + host->clock_error_ms + host->clock_jump_ms;
}

static void start_again(void *host)
{
    host_start(host);
}

static void end(struct daemon *daemon, enum parting parting)
{
    struct host *host = daemon->host;
    daemon->alive = false;
    host->daemon = NULL;
    links_part(daemon, parting);
    clients_lose_daemon(daemon);
    store_abandon(daemon);
    if (host->rest_ms >= 0)
        agenda_add(now_ms() + host->rest_ms + 1, NULL, start_again, host);
}

static void perform(struct daemon *daemon, const struct action *action)
{
    switch (action->kind) {
    case ACTION_READY:
        daemon->ready = true;
        break;
    case ACTION_FAILED:
        require(daemon->may_fail, "progress: %s gave up: %s", daemon->host->name, action->text);
        daemon->finished = true;
        break;
    case ACTION_RESTART:
        daemon->may_fail = daemon->finished = true;
        break;
    case ACTION_WINDING_DOWN:
        daemon->winding_down = true;
        catalog_interrupt(daemon);
        break;
    case ACTION_STOPPED:
    case ACTION_STOPPED_SHORT:
        daemon->finished = true;
        break;
    case ACTION_SEND:
        clients_send(daemon, action->connection, action->message, action->fd);
        break;
    case ACTION_CLOSE:
        clients_close(daemon, action->connection);
        break;
    case ACTION_SEND_TO_PEER:
        if (action->node == daemon->disk->node)
            array_append(daemon->loopback, daemon->loopback_count, action->message);
        else
            links_send(daemon, action->node, action->text, action->message);
        break;
    case ACTION_RUN_TASK:
        store_submit(daemon, action->task);
        break;
    case ACTION_RUN_QUERY:
        catalog_submit(daemon, action->query);
        break;
    case ACTION_LOG:
        trace(daemon->host->name, "logs: %s", action->text);
        break;
    }
    free(action->text);
    free(action->subject.job);
}

/* Returns when the next tick is due. */
static int64_t step(struct daemon *daemon, const struct event *event)
{
    struct moment now = {STEADY_START_MS + now_ms(), host_clock_ms(daemon->host)};
    int64_t deadline_ms = core_step(daemon->core, event, now);
    tally(SEEN_STEP);
    daemon->finished = false;
    for (struct action action; core_next_action(daemon->core, &action);)
        perform(daemon, &action);
    return deadline_ms - STEADY_START_MS;
}

/* After a freeze, the input that has piled up comes first. */
static void tick(void *subject)
{
    struct daemon *daemon = subject;
    if (now_ms() == daemon->awake_ms)
        agenda_add(now_ms() + 1, &daemon->awake_ms, tick, daemon);
    else if (now_ms() >= daemon->tick_ms)
        daemon_feed(daemon, &(struct event){.kind = EVENT_TICK});
}

static void finish(struct daemon *daemon)
{
    trace(daemon->host->name, "exits");
    if (!daemon->may_fail) {
        core_free(daemon->core);
        daemon->core = NULL;
    }
    end(daemon, PARTING_ORDERLY);
}

void daemon_feed(struct daemon *daemon, const struct event *event)
{
    if (!daemon->alive)
        return;
    int64_t tick_ms = step(daemon, event);
    for (size_t i = 0; i < daemon->loopback_count; i++) {
        struct blob message = daemon->loopback[i];
        trace_message(daemon->host->name, "<-", "itself", &pb__peer__descriptor, message);
        tick_ms = step(daemon, &(struct event){.kind = EVENT_PEER_MESSAGE,
                                               .node = daemon->disk->node,
                                               .data = message.data,
                                               .size = message.size});
        free(message.data);
    }
    daemon->loopback_count = 0;

    if (daemon->finished)
        finish(daemon);
    else if (tick_ms != daemon->tick_ms)
        agenda_add(daemon->tick_ms = tick_ms, &daemon->awake_ms, tick, daemon);
}

void host_start(struct host *host)
{
    if (host->daemon || host->rest_ms < 0)
        return;
    trace(host->name, "starts");
    struct daemon *daemon = host->daemon = memory_new(struct daemon);
    *daemon = (struct daemon){.host = host,
                              .disk = host->disk,
                              .alive = true,
                              .has_lacked_room = plan.tuning.quota.disk_bytes > 0};
    list_append(&cluster.daemons, &daemon->in_all);
    list_init(&daemon->ends);
    list_init(&daemon->disk_ops);
    list_init(&daemon->shared_parts);
    host->is_off = false;
    text_copy(daemon->address, sizeof daemon->address, host->address);
    disk_remove_temp_dirs(host->disk, "", true);

    const char *rack = host->index % 2 ? "odd" : "even";
    daemon->core = core_new(&(struct core_settings){
        .node = host->disk->node,
        .catalog_id = host->disk->catalog,
        .seed = chance_bits(),
        .node_name = host->name,
        .address = daemon->address,
        .domain = plan.has_domains ? rack : "",
        .release = "",
        .catalog = "simulated",
        .state_dir = "",
        .serves_all_users = true,
        .max_connections = MAX_CONNECTIONS,
        .failure_timeout_ms = plan.failure_timeout_ms,
        .archive = plan.has_archive ? "archive" : NULL,
        .is_volatile = host->disk->is_volatile,
        .known_nodes = host->disk->known_nodes,
        .entries_per_change = plan.entries_per_change,
        .tuning = cluster.tuning,
    });
    daemon_feed(daemon, &(struct event){.kind = EVENT_START});
}

void hosts_retune(struct tuning tuning)
{
    cluster.tuning = tuning;
    list_each (struct daemon, daemon, &cluster.daemons, in_all)
        daemon_feed(daemon, &(struct event){.kind = EVENT_RETUNE, .tuning = &tuning});
}

static void stop(void *subject)
{
    struct daemon *daemon = subject;
    if (daemon->stopping)
        return;
    trace(daemon->host->name, "is told to stop");
    daemon->stopping = true;
    daemon_feed(daemon, &(struct event){.kind = EVENT_STOP});
}

void host_stop(struct host *host, int64_t rest_ms)
{
    host->rest_ms = rest_ms;
    agenda_add(now_ms(), &host->daemon->awake_ms, stop, host->daemon);
}

void host_crash(struct host *host, int64_t rest_ms)
{
    host->rest_ms = rest_ms;
    end(host->daemon, PARTING_ABRUPT);
    disk_sync_parts(host->disk);
}

void host_cut_power(struct host *host, int64_t rest_ms)
{
    host->rest_ms = rest_ms;
    host->is_off = true;
    end(host->daemon, PARTING_SILENT);
    disk_lose_power(host->disk);
}
