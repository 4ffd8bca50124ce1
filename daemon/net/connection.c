/*
 * A send goes straight to the socket, and what does not fit is queued.
 *
 * When a send fails, the queue is dropped and the socket is shut down. The failure then surfaces
 * as the end of input, after any frames that the other side had already sent.
 */
#include "daemon/net/connection.h"

#include <sys/socket.h>

#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/io/loop.h"
#include "proto/protocol.h"

enum {
    READ_PAUSE_BYTES = 256 * 1024,
    /* Then the other connections get their turn. */
    FRAMES_PER_TURN = 16,
};

struct outgoing {
    struct list link;
    size_t size, sent;
    int fd;
    uint8_t frame[];
};

struct connection {
    uv_poll_t poll;
    uv_timer_t timer; /* for its next heartbeat, or the end of its pause */
    int open_handles;
    const struct connection_kind *kind;
    void *owner;
    int fd; /* -1 once closed */
    struct tls *tls;
    int watched_events;
    int64_t timeout_ms; /* 0 if it is not kept alive */
    uint64_t heard_ms;
    bool paused_by_owner;

    uint8_t header[FRAME_HEADER_BYTES];
    struct blob body;
    size_t received; /* of the header, until there is a body */

    struct list queue;
    size_t queued_bytes;
    bool cannot_send;
    size_t *shared_bytes; /* or NULL */
};

static void dequeue(struct connection *connection, struct outgoing *outgoing)
{
    connection->queued_bytes -= sizeof *outgoing + outgoing->size;
    if (connection->shared_bytes)
        *connection->shared_bytes -= sizeof *outgoing + outgoing->size;
    list_remove(&outgoing->link);
    scope_close(&outgoing->fd);
    free(outgoing);
}

static void give_up_sending(struct connection *connection)
{
    list_each (struct outgoing, outgoing, &connection->queue, link)
        dequeue(connection, outgoing);
    shutdown(connection->fd, SHUT_RDWR);
    connection->cannot_send = true;
}

static ssize_t send_some(const struct connection *connection, struct outgoing *outgoing)
{
    struct iovec rest = {outgoing->frame + outgoing->sent, outgoing->size - outgoing->sent};
    if (connection->tls)
        return tls_send(connection->tls, rest.iov_base, rest.iov_len);

    struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    if (outgoing->fd >= 0 && outgoing->sent == 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        *rights = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &outgoing->fd, sizeof(int));
    }
    return sendmsg(connection->fd, &message, MSG_NOSIGNAL);
}

static void flush(struct connection *connection)
{
    for (struct outgoing *next; (next = list_first(&connection->queue, struct outgoing, link));) {
        ssize_t count = send_some(connection, next);
        if (count < 0 && errno != EAGAIN && errno != EINTR)
            give_up_sending(connection);
        if (count < 0)
            return;
        next->sent += (size_t)count;
        if (next->sent == next->size)
            dequeue(connection, next);
    }
}

static void handle_closed(uv_handle_t *handle)
{
    struct connection *connection = handle->data;
    if (--connection->open_handles > 0)
        return;
    tls_free(connection->tls);
    free(connection->body.data);
    free(connection);
}

void connection_close(struct connection *connection)
{
    flush(connection);
    give_up_sending(connection);
    uv_close((uv_handle_t *)&connection->poll, handle_closed);
    uv_close((uv_handle_t *)&connection->timer, handle_closed);
    scope_close(&connection->fd);
}

static int64_t silent_ms(const struct connection *connection)
{
    return (int64_t)(uv_now(connection->poll.loop) - connection->heard_ms);
}

static void end(struct connection *connection)
{
    connection->kind->on_end(connection->owner, silent_ms(connection));
}

/* Returns whether `buffer` is now full. */
static bool receive(struct connection *connection, uint8_t *buffer, size_t size)
{
    while (connection->received < size) {
        uint8_t *at = buffer + connection->received;
        size_t wanted = size - connection->received;
        ssize_t count = connection->tls ? tls_receive(connection->tls, at, wanted)
                                        : recv(connection->fd, at, wanted, 0);
        if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
            end(connection);
        if (count <= 0)
            return false;
        connection->received += (size_t)count;
        connection->heard_ms = uv_now(connection->poll.loop);
    }
    connection->received = 0;
    return true;
}

static bool read_header(struct connection *connection)
{
    if (!receive(connection, connection->header, FRAME_HEADER_BYTES))
        return false;
    size_t size = frame_length(connection->header);
    if (size <= connection->kind->frame_bytes)
        connection->body = (struct blob){memory_zeroed(size, 1), size};
    else if (connection->kind->on_oversized)
        connection->kind->on_oversized(connection->owner, size);
    else
        end(connection);
    return connection->body.data != NULL;
}

/* Returns whether there may be another. */
static bool read_frame(struct connection *connection)
{
    struct blob *body = &connection->body;
    if ((!body->data && !read_header(connection)) || !receive(connection, body->data, body->size))
        return false;
    if (body->size > 0 || !connection->timeout_ms)
        connection->kind->on_frame(connection->owner, body->data, body->size);
    free(body->data);
    body->data = NULL;
    return connection->fd >= 0;
}

static void read_frames(struct connection *connection)
{
    for (int count = 1; !connection->paused_by_owner && read_frame(connection); count++)
        if (count >= FRAMES_PER_TURN && !(connection->tls && tls_has_pending(connection->tls)))
            return;
}

static void on_ready(uv_poll_t *poll, int status, int events);

static void watch(struct connection *connection)
{
    bool is_paused = connection->paused_by_owner ||
                     (connection->kind->throttles && connection->queued_bytes >= READ_PAUSE_BYTES);
    int events = (is_paused ? 0 : UV_READABLE) | (connection->queued_bytes > 0 ? UV_WRITABLE : 0);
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
            end(connection);
        return;
    }
    if (events & UV_WRITABLE)
        flush(connection);
    if (events & UV_READABLE)
        read_frames(connection);
    if (connection->fd >= 0)
        watch(connection);
}

struct connection *connection_new(uv_loop_t *loop, int fd, struct tls *tls,
                                  const struct connection_kind *kind, void *owner)
{
    struct connection *connection = memory_new(struct connection);
    *connection = (struct connection){.open_handles = 2,
                                      .kind = kind,
                                      .owner = owner,
                                      .fd = fd,
                                      .tls = tls,
                                      .heard_ms = uv_now(loop)};
    loop_poll_init(loop, &connection->poll, fd, connection);
    loop_timer_init(loop, &connection->timer, connection);
    list_init(&connection->queue);
    watch(connection);
    return connection;
}

/* One that keeps up is not dropped for the others in its sum. */
static bool is_too_far_behind(const struct connection *connection)
{
    size_t bytes = connection->shared_bytes ? *connection->shared_bytes : connection->queued_bytes;
    return bytes > connection->kind->backlog_bytes && connection->queued_bytes >= READ_PAUSE_BYTES;
}

void connection_send(struct connection *connection, struct blob message, int attached_fd)
{
    /* After a write that was given up, OpenSSL takes another for a bug, and stops reading too. */
    if (connection->cannot_send) {
        free(message.data);
        scope_close(&attached_fd);
        return;
    }
    bool socket_is_full = connection->queued_bytes > 0;
    size_t size = FRAME_HEADER_BYTES + message.size;
    struct outgoing *outgoing = memory_zeroed(1, sizeof *outgoing + size);
    outgoing->size = size;
    outgoing->fd = attached_fd;
    frame_put_length(outgoing->frame, (uint32_t)message.size);
    if (message.size)
        memcpy(outgoing->frame + FRAME_HEADER_BYTES, message.data, message.size);
    free(message.data);
    list_append(&connection->queue, &outgoing->link);
    connection->queued_bytes += sizeof *outgoing + size;
    if (connection->shared_bytes)
        *connection->shared_bytes += sizeof *outgoing + size;

    if (is_too_far_behind(connection))
        give_up_sending(connection);
    else if (!socket_is_full)
        flush(connection);
    watch(connection);
}

void connection_share_backlog(struct connection *connection, size_t *shared_bytes)
{
    connection->shared_bytes = shared_bytes;
    *shared_bytes += connection->queued_bytes;
}

/* It reads at once, since what TLS has already taken from the socket would wake no poll. */
static void end_pause(uv_timer_t *timer)
{
    struct connection *connection = timer->data;
    connection->paused_by_owner = false;
    on_ready(&connection->poll, 0, connection->queued_bytes < READ_PAUSE_BYTES ? UV_READABLE : 0);
}

void connection_pause(struct connection *connection, uint64_t ms)
{
    connection->paused_by_owner = true;
    uv_timer_start(&connection->timer, end_pause, ms, 0);
    watch(connection);
}

static void send_heartbeat(uv_timer_t *timer)
{
    struct connection *connection = timer->data;
    /* Timers run before polling, so after a stall of our own the input may just be waiting. */
    if (silent_ms(connection) >= connection->timeout_ms)
        read_frames(connection);
    if (connection->fd < 0)
        return;
    int64_t left_ms = connection->timeout_ms - silent_ms(connection);
    if (left_ms <= 0) {
        end(connection);
        return;
    }
    if (connection->queued_bytes == 0)
        connection_send(connection, (struct blob){0}, -1);
    int64_t interval_ms = connection->timeout_ms / BEATS_PER_TIMEOUT;
    uv_timer_start(timer, send_heartbeat, (uint64_t)(left_ms < interval_ms ? left_ms : interval_ms),
                   0);
}

void connection_keep_alive(struct connection *connection, int64_t timeout_ms)
{
    connection->timeout_ms = timeout_ms;
    uv_timer_start(&connection->timer, send_heartbeat, (uint64_t)timeout_ms / BEATS_PER_TIMEOUT, 0);
}
