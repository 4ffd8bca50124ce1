#include "tests/sim/client.h"

#include "proto/protocol.h"
#include "tests/sim/agenda.h"
#include "tests/sim/chance.h"
#include "tests/sim/faults.h"
#include "tests/sim/trace.h"

enum {
    LATENCY_MS = 2,
    /* The library's, which lets the daemon's own time-out come first. */
    PATIENCE_MARGIN_MS = 2000,
};

/* Sockets are never freed. */
struct socket {
    struct list in_all;
    struct client *client;
    struct daemon *daemon;
    uint32_t connection;
    bool served; /* the daemon has accepted it, and has not closed it */
    int64_t to_daemon_ms, to_client_ms;
};

/* Without a message, it is the end of the connection. */
struct frame {
    struct socket *socket;
    struct blob message;
    int fd;
    bool is_routine; /* and not worth a line of the trace */
};

static struct {
    struct list clients, sockets;
} all = {{&all.clients, &all.clients}, {&all.sockets, &all.sockets}};

static void post(struct frame frame, int64_t *due_ms, const int64_t *awake_ms, happening *arrive)
{
    *due_ms = later_of(*due_ms, now_ms() + chance_between(0, LATENCY_MS));
    agenda_add(*due_ms, awake_ms, arrive, memory_copy(&frame, sizeof frame));
}

static void release(struct socket *socket)
{
    socket->served = false;
    socket->daemon->sockets[socket->connection] = NULL;
}

static void reach_daemon(void *subject)
{
    struct frame *frame = subject;
    struct socket *socket = frame->socket;
    struct daemon *daemon = socket->daemon;
    struct event event = {.kind = frame->message.data ? EVENT_FRAME : EVENT_DISCONNECTED,
                          .connection = socket->connection,
                          .data = frame->message.data,
                          .size = frame->message.size};
    if (socket->served) {
        if (event.kind == EVENT_DISCONNECTED) {
            trace(daemon->host->name, "loses %s", socket->client->name);
            release(socket);
        } else if (!frame->is_routine) {
            trace_message(daemon->host->name, "<-", socket->client->name, &pb__request__descriptor,
                          frame->message);
            faults_notice_activity(daemon->host);
        }
        daemon_feed(daemon, &event);
    }
    free(frame->message.data);
    free(frame);
}

static void send_to_daemon(struct socket *socket, const Pb__Request *request)
{
    struct frame frame = {.socket = socket};
    if (request) {
        frame.message = message_pack(request);
        frame.is_routine = request->body_case == PB__REQUEST__BODY_HEARTBEAT;
    }
    post(frame, &socket->to_daemon_ms, &socket->daemon->awake_ms, reach_daemon);
}

static void finish_call(struct client *client, const Pb__Reply *reply)
{
    client_then *then = client->then;
    client->then = NULL;
    then(client, reply);
}

static void fail_call(struct client *client, enum error_code code)
{
    Pb__Error error = MESSAGE(error, .code = code, .text = "there is no connection");
    finish_call(client, &(Pb__Reply)MESSAGE(reply, .body_case = PB__REPLY__BODY_FAILURE,
                                            .failure = &error));
}

void client_hang_up(struct client *client)
{
    if (client->socket)
        send_to_daemon(client->socket, NULL);
    client->socket = NULL;
    client->greeted = false;
}

static void break_off(struct client *client, enum error_code code)
{
    trace(client->name, "has lost its connection");
    client_hang_up(client);
    client->may_return = code == ERROR_UNAVAILABLE;
    if (client->lose)
        client->lose(client);
    if (client->then)
        fail_call(client, code);
}

/* A failure that answers no request is the daemon's last word. */
static void receive(struct client *client, const Pb__Reply *reply)
{
    bool calling = client->then && client->expected != PB__REPLY__BODY__NOT_SET;
    client->heard_ms = now_ms();
    client->greeted |= reply->body_case == PB__REPLY__BODY_WELCOME;
    if (calling && (reply->body_case == client->expected || failure_of(reply))) {
        finish_call(client, reply);
    } else if (failure_of(reply)) {
        break_off(client, failure_of(reply));
    } else {
        require(reply->body_case >= PB__REPLY__BODY_JOB_ROW,
                "no lost error: %s got a reply that it had not asked for", client->name);
        client->hear(client, reply);
        if (client->then && !calling)
            finish_call(client, reply);
    }
}

static void reach_client(void *subject)
{
    struct frame *frame = subject;
    struct client *client = frame->socket->client;
    if (client->socket == frame->socket && !frame->message.data) {
        break_off(client, ERROR_UNAVAILABLE);
    } else if (client->socket == frame->socket) {
        trace_message(client->name, "<-", client->host->name, &pb__reply__descriptor,
                      frame->message);
        Pb__Reply *reply = pb__reply__unpack(NULL, frame->message.size, frame->message.data);
        client->attached_fd = frame->fd;
        receive(client, memory_require(reply));
        message_free(reply);
    }
    free(frame->message.data);
    free(frame);
}

static void send_to_client(struct socket *socket, struct blob message, int fd)
{
    post((struct frame){socket, message, fd}, &socket->to_client_ms, &socket->client->awake_ms,
         reach_client);
}

static struct socket *socket_at(const struct daemon *daemon, uint32_t connection)
{
    require(connection < daemon->socket_count && daemon->sockets[connection],
            "progress: %s uses a connection that is closed", daemon->host->name);
    return daemon->sockets[connection];
}

void clients_send(struct daemon *daemon, uint32_t connection, struct blob message, int fd)
{
    send_to_client(socket_at(daemon, connection), message, fd);
}

void clients_close(struct daemon *daemon, uint32_t connection)
{
    struct socket *socket = socket_at(daemon, connection);
    release(socket);
    send_to_client(socket, (struct blob){0}, -1);
}

void clients_lose_daemon(struct daemon *daemon)
{
    for (uint32_t i = 0; i < daemon->socket_count; i++)
        if (daemon->sockets[i])
            clients_close(daemon, i);
}

static void be_accepted(void *subject)
{
    struct socket *socket = subject;
    struct daemon *daemon = socket->daemon;
    if (!daemon->alive || daemon->stopping) {
        send_to_client(socket, (struct blob){0}, -1);
        return;
    }
    while (socket->connection < daemon->socket_count && daemon->sockets[socket->connection])
        socket->connection++;
    if (socket->connection == daemon->socket_count)
        array_append(daemon->sockets, daemon->socket_count, NULL);
    daemon->sockets[socket->connection] = socket;
    socket->served = true;
    daemon_feed(daemon, &(struct event){.kind = EVENT_CONNECTED,
                                        .connection = socket->connection,
                                        .caller = {CALLER_LOCAL, socket->client->uid, 1}});
}

static void watch(struct client *client);

/* The library's own deadline names nobody, so it must be needed only when a part stands still. */
static void check_patience(void *subject)
{
    struct client *client = subject;
    client->watched = false;
    if (!client->then || client->ended)
        return;
    client->heard_ms = later_of(client->heard_ms, client->awake_ms);
    if (now_ms() < client->heard_ms + client->timeout_ms + PATIENCE_MARGIN_MS) {
        watch(client);
        return;
    }
    require(faults_have_stalled_since(client->heard_ms),
            "no hang: %s has heard nothing since %.3f s", client->name,
            (double)client->heard_ms / 1000);
    break_off(client, ERROR_TIMEOUT);
}

static void watch(struct client *client)
{
    if (!client->watched)
        agenda_add(client->heard_ms + client->timeout_ms + PATIENCE_MARGIN_MS, &client->awake_ms,
                   check_patience, client);
    client->watched = true;
}

void client_call(struct client *client, const Pb__Request *request, Pb__Reply__BodyCase expected,
                 client_then *then)
{
    if (client->ended)
        return;
    client->then = then;
    client->expected = expected;
    client->asked_ms = client->heard_ms = now_ms();
    if (!client->socket) {
        fail_call(client, ERROR_UNAVAILABLE);
        return;
    }
    if (request)
        send_to_daemon(client->socket, request);
    watch(client);
}

void client_await_notice(struct client *client, client_then *then)
{
    client_call(client, NULL, PB__REPLY__BODY__NOT_SET, then);
}

void client_tell(struct client *client, const Pb__Request *request)
{
    if (client->greeted)
        send_to_daemon(client->socket, request);
}

void client_connect(struct client *client, client_then *then)
{
    struct daemon *daemon = client->host->daemon;
    if (daemon && daemon->ready && !daemon->stopping) {
        struct socket *socket = client->socket = memory_new(struct socket);
        *socket = (struct socket){.client = client, .daemon = daemon};
        list_append(&all.sockets, &socket->in_all);
        agenda_add(now_ms(), &daemon->awake_ms, be_accepted, socket);
    }
    Pb__Hello hello =
        MESSAGE(hello, .oldest_version = PROTOCOL_VERSION, .newest_version = PROTOCOL_VERSION);
    client_call(client, REQUEST(HELLO, hello, &hello), PB__REPLY__BODY_WELCOME, then);
}

bool client_is_served(const struct client *client)
{
    return client->socket && client->socket->served;
}

void client_drop_connection(struct client *client)
{
    send_to_daemon(client->socket, NULL);
    send_to_client(client->socket, (struct blob){0}, -1);
}

void client_begin(struct client *client)
{
    list_append(&all.clients, &client->in_all);
}

void client_end(struct client *client)
{
    if (!client->ended)
        trace(client->name, "ends");
    client->ended = true;
    client->then = NULL;
    client_hang_up(client);
}

struct client *clients_find_running(void)
{
    list_each (struct client, client, &all.clients, in_all)
        if (!client->ended)
            return client;
    return NULL;
}

void clients_end_on(const struct host *host)
{
    list_each (struct client, client, &all.clients, in_all)
        if (client->host == host)
            client_end(client);
}
