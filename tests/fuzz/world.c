#include "tests/fuzz/world.h"

#include <glob.h>
#include <sanitizer/lsan_interface.h>
#include <string.h>

#include "daemon/io/fs.h"
#include "daemon/store/held_part.h"
#include "daemon/store/open.h"
#include "daemon/store/perform.h"
#include "daemon/store/read.h"
#include "daemon/store/receive.h"
#include "tests/fuzz/fuzz.h"

#define ARCHIVE "archive"

enum {
    TICK_MS = 200,
    FAILURE_TIMEOUT_MS = 5000,
    STOP_TIMEOUT_MS = 60 * 1000,
    /* Far more than any input needs, unless the cores never come to rest. */
    MOST_STEPS = 50 * 1000,
};

/* A task or a query is carried out when its turn comes. */
struct delivery {
    struct host *to;
    struct event event;
    int64_t due_ms; /* of a watch */
};

static struct host *find_host(struct world *world, uint64_t node)
{
    for (size_t i = 0; i < world->host_count; i++)
        if (world->hosts[i].store.node == node && world->hosts[i].core)
            return &world->hosts[i];
    return NULL;
}

static void enqueue(struct world *world, struct host *to, struct event event)
{
    int64_t due_ms = world->now.steady_ms + (event.query ? event.query->wait_ms : 0);
    array_append(world->queue, world->queued, ((struct delivery){to, event, due_ms}));
}

void world_post(struct world *world, const struct host *from, struct host *to, struct blob packed)
{
    enqueue(world, to,
            (struct event){EVENT_PEER_MESSAGE, .node = from->store.node, .data = packed.data,
                           .size = packed.size});
}

static void send_to_peer(struct world *world, struct host *from, const struct action *action)
{
    struct host *to = find_host(world, action->node);
    struct blob packed = action->message;
    if (!to)
        enqueue(world, from, (struct event){EVENT_PEER_LOST, .node = action->node});
    else if (!world->on_message || world->on_message(world, from, to, packed))
        world_post(world, from, to,
                   (struct blob){memory_copy(packed.data, packed.size), packed.size});
}

static void send_to_client(struct world *world, const struct action *action)
{
    struct client *client = &world->clients[action->connection];
    expect(action->connection < CLIENTS && client->connected);
    Pb__Reply *reply = pb__reply__unpack(NULL, action->message.size, action->message.data);
    expect(reply);
    const ProtobufCFieldDescriptor *kind =
        protobuf_c_message_descriptor_get_field(&pb__reply__descriptor, reply->body_case);
    fuzz_trace("client %u gets %s %s", action->connection, kind ? kind->name : "nothing",
               reply->body_case == PB__REPLY__BODY_FAILURE ? reply->failure->text : "");
    if (reply->body_case == PB__REPLY__BODY_JOINED) {
        free(client->work_prefix);
        client->work_prefix = memory_copy_text(reply->joined->work_prefix);
        world->launch = reply->joined->resume ? reply->joined->resume->launch : world->launch;
    } else if (reply->body_case == PB__REPLY__BODY_POLL) {
        client->poll = reply->poll->poll_id;
    }
    if (world->on_reply)
        world->on_reply(action->message, reply);
    message_free(reply);
    scope_close(&(int){action->fd});
}

static void perform(struct world *world, struct host *host, const struct action *action)
{
    host->ready |= action->kind == ACTION_READY;
    host->winding_down |= action->kind == ACTION_WINDING_DOWN;
    host->stopped |= action->kind == ACTION_STOPPED || action->kind == ACTION_STOPPED_SHORT;
    if (action->kind == ACTION_SEND) {
        send_to_client(world, action);
    } else if (action->kind == ACTION_CLOSE) {
        world->clients[action->connection].connected = false;
    } else if (action->kind == ACTION_SEND_TO_PEER) {
        send_to_peer(world, host, action);
    } else if (action->kind == ACTION_RUN_TASK) {
        enqueue(world, host, (struct event){EVENT_TASK_DONE, .task = action->task});
    } else if (action->kind == ACTION_RUN_QUERY) {
        enqueue(world, host, (struct event){EVENT_QUERY_DONE, .query = action->query});
    } else if (action->text) {
        fuzz_trace("%s: %s", host->name, action->text);
        if (action->kind == ACTION_LOG)
            expect_text(action->text);
    }
    free(action->message.data);
    free(action->text);
    free(action->subject.job);
}

static void step(struct world *world, struct host *host, const struct event *event)
{
    world->steps++;
    core_step(host->core, event, world->now);
    host->stopped = false;
    for (struct action action; core_next_action(host->core, &action);)
        perform(world, host, &action);
}

static struct delivery dequeue(struct world *world, size_t index)
{
    struct delivery delivery = world->queue[index];
    memmove(&world->queue[index], &world->queue[index + 1],
            (--world->queued - index) * sizeof delivery);
    return delivery;
}

static bool is_message(const struct delivery *delivery)
{
    return delivery->event.kind == EVENT_PEER_MESSAGE;
}

/* As in the daemon, what a node says to itself comes before anything else. */
void world_feed(struct world *world, struct host *host, const struct event *event)
{
    size_t first = world->queued;
    if (host->core)
        step(world, host, event);
    for (size_t i = first; i < world->queued && world->steps < MOST_STEPS;) {
        const struct delivery *next = &world->queue[i];
        if (next->to != host || !is_message(next) || next->event.node != host->store.node) {
            i++;
            continue;
        }
        struct event message = dequeue(world, i).event;
        step(world, host, &message);
        free((void *)message.data);
    }
}

static struct tuning tuning_of(const struct world *world)
{
    struct tuning tuning = {.snapshot_budget_bytes = 256 * 1024,
                            .archive_keep = 1,
                            .stop_timeout_ms = STOP_TIMEOUT_MS / 2,
                            .repair_after_ms = 2 * FAILURE_TIMEOUT_MS};
    if (world->is_strict) {
        tuning.quota = (struct quota){.disk_bytes = 64, .snapshot_bytes = 64 * 1024, 3};
        tuning.stall_after_ms = tuning.scrub_every_ms = FAILURE_TIMEOUT_MS;
        tuning.expire_after_ms = 2 * FAILURE_TIMEOUT_MS;
    }
    return tuning;
}

static void start(struct world *world, struct host *host)
{
    struct error error;
    const char *name = host->name;
    *host = (struct host){name};
    expect(store_open(&host->store, name, &error));
    expect(archive_start(&host->archive, world->has_archive ? ARCHIVE : "",
                         &(struct archive_options){0}, &host->store, &error));
    host->core = core_new(&(struct core_settings){
        .node = host->store.node,
        .catalog_id = host->store.catalog,
        .seed = ++world->starts,
        .node_name = name,
        .address = world->host_count > 1 ? name : "",
        .domain = "",
        .release = PACKAGE_VERSION,
        .catalog = "table",
        .state_dir = name,
        .uid = geteuid(),
        .max_connections = CLIENTS,
        .failure_timeout_ms = FAILURE_TIMEOUT_MS,
        .archive = world->has_archive ? "archive" : NULL,
        .tuning = tuning_of(world),
    });
    world_feed(world, host, &(struct event){EVENT_START});
}

void world_cut_link(struct world *world)
{
    for (size_t i = world->queued; i-- > 0;)
        if (is_message(&world->queue[i]))
            free((void *)dequeue(world, i).event.data);
    for (size_t i = 0; world->host_count > 1 && i < HOSTS; i++)
        enqueue(world, &world->hosts[i],
                (struct event){EVENT_PEER_LOST, .node = world->hosts[!i].store.node});
}

static void finish_stopping(struct world *world, struct host *host)
{
    core_free(host->core);
    host->core = NULL;
    host->stopped = false;
    store_close(&host->store);
    world_cut_link(world);
}

struct remote_part {
    struct part_source source;
    struct held_part held;
};

static bool read_held(struct part_source *source, const Pb__Entry *entry, uint64_t offset,
                      void *buffer, size_t size, struct error *error)
{
    struct held_part *held = &container_of(source, struct remote_part, source)->held;
    const uint8_t *bytes = held_part_borrow(held, entry, offset, size, error);
    if (bytes)
        memcpy(buffer, bytes, size);
    held_part_return(held);
    return bytes != NULL;
}

static bool fetch(const struct host *host, const struct host *holder, struct task *task,
                  struct error *error)
{
    if (!holder)
        return fail(error, ERROR_UNAVAILABLE, "it is out of reach");
    struct remote_part remote = {.source.read = read_held, .held = {&holder->store, task}};
    bool stored = held_part_read_manifest(&remote.held, &remote.source, error) &&
                  part_receive(&host->store, task, &remote.source, error);
    held_part_close(&remote.held);
    part_source_clear(&remote.source);
    return stored;
}

static void run_task(struct world *world, const struct host *host, struct task *task)
{
    if (task_is_on_archive(task))
        archive_perform(&host->archive, task);
    else if (task->kind != TASK_FETCH_PART)
        store_perform(&host->store, task);
    else if (fetch(host, find_host(world, task->part.holder), task, &task->error))
        task->error.code = ERROR_NONE;
}

static bool is_due(const struct world *world, const struct delivery *delivery)
{
    const struct query *query = delivery->event.query;
    return !query || query->kind != QUERY_WATCH || delivery->to->winding_down ||
           world->now.steady_ms >= delivery->due_ms ||
           table_revision(&world->catalog, query->key) != query->revision;
}

static bool deliver_next(struct world *world)
{
    for (size_t i = 0; i < world->host_count; i++)
        if (world->hosts[i].stopped)
            finish_stopping(world, &world->hosts[i]);
    size_t index = 0;
    while (index < world->queued && !is_due(world, &world->queue[index]))
        index++;
    if (index == world->queued || world->steps >= MOST_STEPS)
        return false;
    struct delivery next = dequeue(world, index);
    if (next.event.task)
        run_task(world, next.to, next.event.task);
    if (next.event.query)
        table_answer(&world->catalog, next.event.query);
    world_feed(world, next.to, &next.event);
    free((void *)next.event.data);
    return true;
}

void world_work(struct world *world, size_t most)
{
    while (most-- > 0 && deliver_next(world))
        continue;
}

static void tick(struct world *world, int64_t ms)
{
    world->now.steady_ms += ms;
    world->now.unix_ms += ms;
    for (size_t i = 0; i < world->host_count; i++)
        world_feed(world, &world->hosts[i], &(struct event){EVENT_TICK});
    world_work(world, SIZE_MAX);
}

/* A few long ticks stand for the many short ones of a long wait. */
void world_wait(struct world *world, int64_t ms)
{
    for (size_t i = 0; i < world->host_count; i++)
        if (!world->hosts[i].core)
            start(world, &world->hosts[i]);
    world_work(world, SIZE_MAX);
    for (int64_t tick_ms = TICK_MS; ms > 0; ms -= tick_ms, tick_ms *= 2)
        tick(world, tick_ms < ms ? tick_ms : ms);
}

void world_stop(struct world *world, struct host *host)
{
    if (!host->stopping)
        world_feed(world, host, &(struct event){EVENT_STOP});
    host->stopping = true;
}

void world_open(struct world *world)
{
    fuzz_enter_scratch();
    world->now = (struct moment){1000 * 1000, INT64_C(1700000000000)};
    expect(!world->has_archive || mkdir(ARCHIVE, FS_PRIVATE_DIR) == 0);
    for (size_t i = 0; i < world->host_count; i++) {
        const char *name = world->hosts[i].name = i == 0 ? "n0" : "n1";
        scoped_memory char *path = memory_format("%s/epochd.store", name);
        scoped_memory char *identity = memory_format("format 1\nnode %zu\ncatalog 0\n", i + 1);
        expect(mkdir(name, FS_PRIVATE_DIR) == 0);
        fuzz_write_file(path, identity, strlen(identity));
    }
    /* A new catalog stays closed for this long, in case a node knows of an older one. */
    world_wait(world, TICK_MS);
    tick(world, FAILURE_TIMEOUT_MS);
}

static bool is_running(const struct world *world)
{
    return world->hosts[0].core || world->hosts[1].core;
}

bool world_close(struct world *world)
{
    for (size_t i = 0; i < world->host_count; i++)
        world_stop(world, &world->hosts[i]);
    world_work(world, SIZE_MAX);
    for (int64_t ms = TICK_MS; is_running(world) && ms < STOP_TIMEOUT_MS; ms *= 2)
        tick(world, ms);
    for (size_t i = 0; i < world->host_count; i++) {
        if (!world->hosts[i].core)
            continue;
        /* It was led astray and never stopped, so it may be in the middle of a save. */
        __lsan_ignore_object(world->hosts[i].core);
        __lsan_ignore_object(world->hosts[i].store.shared_parts);
        world->hosts[i].store.shared_parts = NULL;
        store_close(&world->hosts[i].store);
    }
    for (size_t i = 0; i < CLIENTS; i++)
        free(world->clients[i].work_prefix);
    table_clear(&world->catalog);
    if (is_running(world))
        __lsan_ignore_object(world->queue);
    else
        free(world->queue);
    return !is_running(world);
}

void world_list_files(const char *pattern, struct names *paths)
{
    glob_t found = {0};
    glob(pattern, GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        names_add(paths, found.gl_pathv[i]);
    globfree(&found);
}
