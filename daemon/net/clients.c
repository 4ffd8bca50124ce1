#include "daemon/net/clients.h"

#include <unistd.h>

struct client {
    struct clients *all;
    uint32_t number; /* its descriptor */
    struct connection *connection;
};

struct clients {
    uv_loop_t *loop;
    event_handler *handle;
    void *context;
    struct client **by_number;
    size_t capacity;
};

struct clients *clients_new(uv_loop_t *loop, event_handler *handle, void *context)
{
    struct clients *clients = memory_new(struct clients);
    *clients = (struct clients){.loop = loop, .handle = handle, .context = context};
    return clients;
}

void clients_free(struct clients *clients)
{
    for (uint32_t number = 0; number < clients->capacity; number++)
        if (clients->by_number[number])
            clients_close(clients, number);
    free(clients->by_number);
    free(clients);
}

static void report(const struct client *client, struct event event)
{
    event.connection = client->number;
    client->all->handle(client->all->context, &event);
}

static void on_frame(void *client, const uint8_t *data, size_t size)
{
    report(client, (struct event){.kind = EVENT_FRAME, .data = data, .size = size});
}

static void on_oversized(void *client, size_t size)
{
    report(client, (struct event){.kind = EVENT_OVERSIZED_FRAME, .size = size});
}

static void on_end(void *owner, int64_t silent_ms)
{
    (void)silent_ms;
    struct client client = *(struct client *)owner;
    clients_close(client.all, client.number);
    report(&client, (struct event){.kind = EVENT_DISCONNECTED});
}

static bool identify(int fd, const struct tls *tls, struct caller *caller)
{
    if (tls) {
        const struct key *key = tls_caller_key(tls);
        *caller = (struct caller){.kind = key->for_cluster ? CALLER_CLUSTER_KEY : CALLER_USER_KEY,
                                  .uid = key->uid};
        /* An operator sends no heartbeat, and their machine may vanish. */
        return setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int)) == 0;
    }
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0)
        return false;
    *caller = (struct caller){.kind = CALLER_LOCAL, .uid = peer.uid, .pid = (uint32_t)peer.pid};
    return true;
}

void clients_add(struct clients *clients, int fd, struct tls *tls)
{
    static const struct connection_kind kind = {LIMIT_FRAME_BYTES, LIMIT_BACKLOG_BYTES, true,
                                                on_frame,          on_oversized,        on_end};
    struct caller caller;
    if (!identify(fd, tls, &caller)) {
        tls_free(tls);
        close(fd);
        return;
    }
    struct client *client = memory_new(struct client);
    *client = (struct client){clients, (uint32_t)fd,
                              connection_new(clients->loop, fd, tls, &kind, client)};
    while (clients->capacity <= client->number)
        array_append(clients->by_number, clients->capacity, NULL);
    clients->by_number[fd] = client;
    report(client, (struct event){.kind = EVENT_CONNECTED, .caller = caller});
}

void clients_send(struct clients *clients, uint32_t number, struct blob message, int attached_fd)
{
    connection_send(clients->by_number[number]->connection, message, attached_fd);
}

void clients_close(struct clients *clients, uint32_t number)
{
    connection_close(clients->by_number[number]->connection);
    free(clients->by_number[number]);
    clients->by_number[number] = NULL;
}
