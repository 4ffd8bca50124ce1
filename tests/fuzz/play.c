#include "tests/fuzz/play.h"

#include <inttypes.h>

#include "daemon/io/fs.h"
#include "proto/protocol.h"

enum {
    LONGEST_WAIT_MS = 30 * 1000
};

static const struct {
    size_t host;
    struct caller caller;
    bool is_stranger; /* to the daemon's own user */
} callers[CLIENTS] = {
    {0, {CALLER_LOCAL}},       {1, {CALLER_LOCAL}},       {0, {CALLER_LOCAL}},
    {1, {CALLER_LOCAL}},       {0, {CALLER_LOCAL}},       {1, {CALLER_USER_KEY}},
    {0, {CALLER_CLUSTER_KEY}}, {0, {CALLER_LOCAL}, true},
};

static struct host *host_of(struct world *world, uint32_t client)
{
    return &world->hosts[callers[client].host % world->host_count];
}

static void send_frame(struct world *world, uint32_t client, const uint8_t *data, size_t size)
{
    enum event_kind kind = size > LIMIT_FRAME_BYTES ? EVENT_OVERSIZED_FRAME : EVENT_FRAME;
    if (world->clients[client].connected)
        world_feed(world, host_of(world, client),
                   &(struct event){kind, client, .data = data, .size = size});
}

static void send_request(struct world *world, uint32_t client, const Pb__Request *request)
{
    scoped_blob packed = message_pack(request);
    send_frame(world, client, packed.data, packed.size);
}

/* Returns whether it is a new connection. */
static bool connect_client(struct world *world, uint32_t client)
{
    struct host *host = host_of(world, client);
    struct client *state = &world->clients[client];
    if (state->connected || !host->ready || host->stopping)
        return false;
    free(state->work_prefix);
    *state = (struct client){.connected = true};
    struct caller caller = {callers[client].caller.kind, geteuid() + callers[client].is_stranger,
                            .pid = client + 1};
    world_feed(world, host, &(struct event){EVENT_CONNECTED, client, caller});
    return true;
}

static void greet(struct world *world, uint32_t client)
{
    Pb__Hello hello =
        MESSAGE(hello, .newest_version = PROTOCOL_VERSION, .has_uid = true, .uid = geteuid());
    if (connect_client(world, client))
        send_request(
            world, client,
            &(Pb__Request)MESSAGE(request, .body_case = PB__REQUEST__BODY_HELLO, .hello = &hello));
}

static void hang_up(struct world *world, uint32_t client)
{
    bool was_connected = world->clients[client].connected;
    world->clients[client].connected = false;
    if (was_connected)
        world_feed(world, host_of(world, client), &(struct event){EVENT_DISCONNECTED, client});
}

/* A client that has left, or was dropped, has no directory. */
static void write_part(const struct client *client, const char *suffix)
{
    if (!client->connected || !client->work_prefix)
        return;
    scoped_memory char *directory =
        memory_format("%s.%" PRIu64 ".%s", client->work_prefix, client->ticket, suffix);
    scoped_memory char *path = memory_format("%s/data", directory);
    if (mkdir(directory, FS_PRIVATE_DIR) == 0)
        fuzz_write_file(path, "weights", sizeof "weights");
}

static void prepare(const struct world *world, struct client *client, Pb__Request *request)
{
    Pb__Resume *resume =
        request->body_case == PB__REQUEST__BODY_JOIN ? request->join->resume : NULL;
    if (resume && resume->launch == 0)
        resume->launch = world->launch;
    if (request->body_case == PB__REQUEST__BODY_PROMISE && request->promise->poll_id == 0)
        request->promise->poll_id = client->poll;
    if (request->body_case == PB__REQUEST__BODY_LEAVE) {
        free(client->work_prefix);
        client->work_prefix = NULL;
    }
    if (request->body_case != PB__REQUEST__BODY_HAND_OVER)
        return;
    Pb__HandOver *save = request->hand_over;
    save->ticket = client->ticket = save->ticket ? save->ticket : client->ticket + 1;
    if (save->has_main_dir)
        write_part(client, MAIN_DIR_SUFFIX);
    if (save->has_shard_dir)
        write_part(client, SHARD_DIR_SUFFIX);
}

static void damage(uint32_t choice)
{
    scoped_names paths = {0};
    world_list_files("*/users/*/jobs/*/*/*/*", &paths);
    if (paths.count && unlink(paths.items[choice % paths.count]) == 0)
        fuzz_write_file(paths.items[choice % paths.count], "Weights", sizeof "Weights");
}

static void play_step(struct world *world, const Pb__Step *step)
{
    uint32_t client = step->client % CLIENTS;
    switch (step->action_case) {
    case PB__STEP__ACTION_REQUEST:
        greet(world, client);
        prepare(world, &world->clients[client], step->request);
        send_request(world, client, step->request);
        break;
    case PB__STEP__ACTION_FRAME:
        greet(world, client);
        send_frame(world, client, step->frame.data, step->frame.len);
        break;
    case PB__STEP__ACTION_CONNECT:
        connect_client(world, client);
        break;
    case PB__STEP__ACTION_HANG_UP:
        hang_up(world, client);
        break;
    case PB__STEP__ACTION_WAIT_MS:
        world_wait(world, step->wait_ms % LONGEST_WAIT_MS);
        break;
    case PB__STEP__ACTION_RESTART:
        world_stop(world, host_of(world, client));
        break;
    case PB__STEP__ACTION_CUT_LINK:
        world_cut_link(world);
        break;
    case PB__STEP__ACTION_WIPE_CATALOG:
        table_clear(&world->catalog);
        break;
    case PB__STEP__ACTION_DAMAGE:
        damage(step->damage);
        break;
    case PB__STEP__ACTION_MESSAGE:
        if (world->on_message)
            world_post(world, &world->hosts[!callers[client].host], host_of(world, client),
                       message_pack(step->message));
        break;
    default:
        break;
    }
    world_work(world, step->has_work ? step->work : SIZE_MAX);
}

bool play(struct world *world, Pb__Step *const *steps, size_t count)
{
    world_open(world);
    for (size_t i = 0; i < count; i++) {
        fuzz_trace("-- step %zu", i);
        play_step(world, steps[i]);
        if (world->on_step)
            world->on_step(world, i);
    }
    fuzz_trace("-- the end");
    for (uint32_t client = 0; client < CLIENTS; client++)
        hang_up(world, client);
    return world_close(world);
}
