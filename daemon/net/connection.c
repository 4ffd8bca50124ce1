/*
 * A send goes straight to the socket, and what does not fit is queued. While the queue is long we
 * stop reading, so a client that does not read cannot make us produce more.
 *
 * When a send fails, the queue is dropped and the socket is shut down. The failure then surfaces
 * as the end of input, after any frames that the client had already sent.
 */
#include "daemon/net/connection.h"

#include <sys/socket.h>

#include "proto/protocol.h"
#include "proto/scope.h"

enum {
    READ_PAUSE_BYTES = 256 * 1024,
    /* Then the other connections get their turn. */
    FRAMES_PER_TURN = 16,
};

struct outgoing {
    struct list link;
    uint8_t header[FRAME_HEADER_BYTES];
    struct blob message;
    size_t sent;
    int fd;
};

struct connection {
    uv_poll_t poll;
    struct connections *all;
    int fd; /* -1 once closed */
    int watched_events;

    uint8_t header[FRAME_HEADER_BYTES];
    struct blob body;
    size_t received; /* of the header, until there is a body */

    struct list queue;
    size_t queued_bytes;
};

struct connections {
    uv_loop_t *loop;
    connection_handler *handle;
    void *context;
    struct connection **by_fd;
    size_t capacity;
};

struct connections *connections_new(uv_loop_t *loop, connection_handler *handle, void *context)
{
    struct connections *all = memory_new(struct connections);
    *all = (struct connections){.loop = loop, .handle = handle, .context = context};
    return all;
}

void connections_free(struct connections *all)
{
    free(all->by_fd);
    free(all);
}

static void dequeue(struct connection *connection, struct outgoing *outgoing)
{
    connection->queued_bytes -= sizeof *outgoing + outgoing->message.size;
    list_remove(&outgoing->link);
    scope_close(&outgoing->fd);
    free(outgoing->message.data);
    free(outgoing);
}

static void give_up_sending(struct connection *connection)
{
    list_each (struct outgoing, outgoing, &connection->queue, link)
        dequeue(connection, outgoing);
    shutdown(connection->fd, SHUT_RDWR);
}

static ssize_t send_some(int socket, const struct outgoing *outgoing)
{
    size_t header_sent = outgoing->sent < FRAME_HEADER_BYTES ? outgoing->sent : FRAME_HEADER_BYTES;
    size_t body_sent = outgoing->sent - header_sent;
    struct iovec pieces[] = {
        {(void *)(outgoing->header + header_sent), FRAME_HEADER_BYTES - header_sent},
        {outgoing->message.data + body_sent, outgoing->message.size - body_sent},
    };
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = COUNT_OF(pieces)};

    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    if (outgoing->fd >= 0 && outgoing->sent == 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        *rights = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &outgoing->fd, sizeof(int));
    }
    return sendmsg(socket, &message, MSG_NOSIGNAL);
}

static void flush(struct connection *connection)
{
    list_each (struct outgoing, outgoing, &connection->queue, link) {
        ssize_t count = send_some(connection->fd, outgoing);
        if (count < 0 && errno != EAGAIN && errno != EINTR)
            give_up_sending(connection);
        if (count < 0)
            return;
        outgoing->sent += (size_t)count;
        if (outgoing->sent < FRAME_HEADER_BYTES + outgoing->message.size)
            return;
        dequeue(connection, outgoing);
    }
}

static void free_connection(uv_handle_t *poll)
{
    struct connection *connection = poll->data;
    free(connection->body.data);
    free(connection);
}

static void close_connection(struct connection *connection)
{
    give_up_sending(connection);
    connection->all->by_fd[connection->fd] = NULL;
    uv_close((uv_handle_t *)&connection->poll, free_connection);
    scope_close(&connection->fd);
}

static void report(struct connection *connection, struct event event)
{
    event.connection = (uint32_t)connection->fd;
    connection->all->handle(connection->all->context, &event);
}

static void disconnect(struct connection *connection)
{
    report(connection, (struct event){.kind = EVENT_DISCONNECTED});
    close_connection(connection);
}

/* Returns whether `buffer` is now full. */
static bool receive(struct connection *connection, uint8_t *buffer, size_t size)
{
    if (connection->received < size) {
        ssize_t count =
            recv(connection->fd, buffer + connection->received, size - connection->received, 0);
        if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
            disconnect(connection);
        if (count <= 0 || (connection->received += (size_t)count) < size)
            return false;
    }
    connection->received = 0;
    return true;
}

/* Returns whether there may be another. */
static bool read_frame(struct connection *connection)
{
    struct blob *body = &connection->body;
    if (!body->data) {
        if (!receive(connection, connection->header, FRAME_HEADER_BYTES))
            return false;
        body->size = frame_length(connection->header);
        if (body->size > LIMIT_FRAME_BYTES) {
            report(connection, (struct event){.kind = EVENT_OVERSIZED_FRAME, .size = body->size});
            return false;
        }
        body->data = memory_zeroed(body->size, 1);
    }
    if (!receive(connection, body->data, body->size))
        return false;
    report(connection, (struct event){.kind = EVENT_FRAME, .data = body->data, .size = body->size});
    free(body->data);
    body->data = NULL;
    return connection->fd >= 0;
}

static void on_ready(uv_poll_t *poll, int status, int events);

static void watch(struct connection *connection)
{
    int events = (connection->queued_bytes < READ_PAUSE_BYTES ? UV_READABLE : 0) |
                 (connection->queued_bytes > 0 ? UV_WRITABLE : 0);
    if (events != connection->watched_events)
        uv_poll_start(&connection->poll, events, on_ready);
    connection->watched_events = events;
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = poll->data;
    /* A client that dies with notices unread resets the socket, and libuv stops watching it. */
    if (status < 0) {
        while (read_frame(connection))
            continue;
        if (connection->fd >= 0)
            disconnect(connection);
        return;
    }
    if (events & UV_WRITABLE)
        flush(connection);
    for (int i = 0; events & UV_READABLE && i < FRAMES_PER_TURN && read_frame(connection); i++)
        continue;
    if (connection->fd >= 0)
        watch(connection);
}

void connections_add(struct connections *all, int fd)
{
    struct connection *connection = memory_new(struct connection);
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 ||
        uv_poll_init(all->loop, &connection->poll, fd) < 0) {
        close(fd);
        free(connection);
        return;
    }
    connection->poll.data = connection;
    connection->all = all;
    connection->fd = fd;
    list_init(&connection->queue);
    while (all->capacity <= (size_t)fd)
        array_append(all->by_fd, all->capacity, NULL);
    all->by_fd[fd] = connection;

    watch(connection);
    report(connection,
           (struct event){.kind = EVENT_CONNECTED, .uid = peer.uid, .pid = (uint32_t)peer.pid});
}

void connection_send(struct connections *all, uint32_t number, struct blob message, int attached_fd)
{
    struct connection *connection = all->by_fd[number];
    bool socket_is_full = connection->queued_bytes > 0;
    struct outgoing *outgoing = memory_new(struct outgoing);
    *outgoing = (struct outgoing){.message = message, .fd = attached_fd};
    frame_put_length(outgoing->header, (uint32_t)message.size);
    list_append(&connection->queue, &outgoing->link);
    connection->queued_bytes += sizeof *outgoing + message.size;

    if (connection->queued_bytes > LIMIT_BACKLOG_BYTES)
        give_up_sending(connection);
    else if (!socket_is_full)
        flush(connection);
    watch(connection);
}

void connection_close(struct connections *all, uint32_t number)
{
    flush(all->by_fd[number]);
    close_connection(all->by_fd[number]);
}
