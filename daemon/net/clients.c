#include "daemon/net/clients.h"

#include <inttypes.h>
#include <unistd.h>

#include "daemon/base/map.h"
#include "daemon/io/log.h"
#include "daemon/net/rate_limit.h"

enum {
    /* A flood must not fill the log. */
    WARNING_INTERVAL_MS = 60 * 1000
};

/* It outlasts its clients, so that connecting again gains nothing. */
struct user {
    struct list in_idle;
    uint32_t uid;
    size_t clients, backlog_bytes;
    struct user_rate_limit rate_limit;
    uint64_t quiet_until_ms;
};

struct client {
    struct clients *all;
    struct user *user;
    struct token_bucket bucket;
    uint32_t number; /* its descriptor */
    struct connection *connection;
};

struct clients {
    uv_loop_t *loop;
    event_handler *handle;
    void *context;
    struct client **by_number;
    size_t capacity;
    struct map users;
    struct list idle_users; /* with no clients, oldest first */
};

struct clients *clients_new(uv_loop_t *loop, event_handler *handle, void *context)
{
    struct clients *clients = memory_new(struct clients);
    *clients = (struct clients){.loop = loop, .handle = handle, .context = context};
    list_init(&clients->idle_users);
    return clients;
}

static void free_user(struct clients *clients, struct user *user)
{
    map_remove_number(&clients->users, user->uid);
    list_remove(&user->in_idle);
    free(user);
}

void clients_free(struct clients *clients)
{
    for (uint32_t number = 0; number < clients->capacity; number++)
        if (clients->by_number[number])
            clients_close(clients, number);
    list_each (struct user, user, &clients->idle_users, in_idle)
        free_user(clients, user);
    free(clients->by_number);
    free(clients);
}

static void forget_idle_users(struct clients *clients)
{
    list_each (struct user, user, &clients->idle_users, in_idle) {
        if (!rate_limit_is_idle(&user->rate_limit, uv_now(clients->loop)))
            return;
        free_user(clients, user);
    }
}

static struct user *open_user(struct clients *clients, uint32_t uid)
{
    struct user *user = map_get_number(&clients->users, uid);
    if (user)
        return user;
    forget_idle_users(clients);
    user = memory_new(struct user);
    user->uid = uid;
    list_init(&user->in_idle);
    map_put_number(&clients->users, uid, user);
    return user;
}

static void warn(const struct client *client, int limit, const char *what)
{
    uint64_t now_ms = uv_now(client->all->loop);
    if (now_ms < client->user->quiet_until_ms)
        return;
    client->user->quiet_until_ms = now_ms + WARNING_INTERVAL_MS;
    log_write(LOG_WARNING, "uid %" PRIu32 " is at its limit of %d %s", client->user->uid, limit,
              what);
}

static void report(const struct client *client, struct event event)
{
    event.connection = client->number;
    client->all->handle(client->all->context, &event);
}

static void on_frame(void *owner, const uint8_t *data, size_t size)
{
    struct client *client = owner;
    uint64_t wait_ms = rate_limit_request_ms(&client->user->rate_limit, &client->bucket,
                                             uv_now(client->all->loop));
    if (wait_ms) {
        warn(client, LIMIT_USER_REQUEST_RATE, "requests a second, and is slowed");
        connection_pause(client->connection, wait_ms);
    }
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
    struct user *user = open_user(clients, caller.uid);
    struct client *client = memory_new(struct client);
    *client = (struct client){.all = clients,
                              .user = user,
                              .number = (uint32_t)fd,
                              .connection = connection_new(clients->loop, fd, tls, &kind, client)};
    user->clients++;
    list_remove(&user->in_idle);
    connection_share_backlog(client->connection, &user->backlog_bytes);
    while (clients->capacity <= client->number)
        array_append(clients->by_number, clients->capacity, NULL);
    clients->by_number[fd] = client;

    uint64_t wait_ms;
    caller.is_over_rate =
        !rate_limit_connection(&user->rate_limit, uv_now(clients->loop), &wait_ms);
    if (wait_ms) {
        warn(client, LIMIT_CONNECT_RATE, "new connections a second, and is slowed");
        connection_pause(client->connection, wait_ms);
    }
    report(client, (struct event){.kind = EVENT_CONNECTED, .caller = caller});
}

void clients_send(struct clients *clients, uint32_t number, struct blob message, int attached_fd)
{
    const struct client *client = clients->by_number[number];
    if (client->user->backlog_bytes > LIMIT_BACKLOG_BYTES - LIMIT_FRAME_BYTES)
        warn(client, LIMIT_BACKLOG_BYTES,
             "bytes of unread replies; clients that are far behind are dropped");
    connection_send(client->connection, message, attached_fd);
}

void clients_close(struct clients *clients, uint32_t number)
{
    struct client *client = clients->by_number[number];
    connection_close(client->connection);
    if (--client->user->clients == 0)
        list_append(&clients->idle_users, &client->user->in_idle);
    free(client);
    clients->by_number[number] = NULL;
}
