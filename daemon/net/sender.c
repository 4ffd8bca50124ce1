/*
 * A connection has a thread only while it can go on. When it would have to wait for its socket, it
 * goes back to the loop, so a node that is idle or stuck holds no thread.
 */
#include "daemon/net/sender.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/io/loop.h"
#include "daemon/io/pool.h"
#include "daemon/io/throttle.h"
#include "daemon/net/answer.h"
#include "daemon/net/transfer_frames.h"
#include "proto/limits.h"
#include "proto/protocol.h"

enum {
    SENDING_THREADS = 64,
    /* While threads are plenty, one waits this long itself, which spares the way through the loop.
     */
    LINGER_MS = 10,
    /* Past this, the one that has been idle for longest must dial again. */
    IDLE_CALLERS = 128,
};

struct caller {
    struct list link; /* while it waits */
    uv_poll_t poll;
    uint64_t deadline_ms;
    struct sender *sender;

    /* The rest is its thread's, while it has one. */
    int fd;
    struct tls *tls;
    uint8_t header[FRAME_HEADER_BYTES];
    struct blob request;
    size_t received; /* of the header, until there is a request */
    struct answer *answer;
    bool has_ended;
};

struct sender {
    uv_timer_t sweep;
    const struct store *store;
    uint64_t wait_ms;
    struct pool *pool;
    struct throttle throttle;
    atomic_bool closing;
    atomic_uint busy_callers; /* that have a thread, or wait for one */
    /* Those that wait for a request, and for room in their sockets. The longest waits come first.
     */
    struct list idle, blocked;
};

/* What runs on the threads fails with EAGAIN if it must wait. */
static bool receive(struct caller *caller, uint8_t *buffer, size_t size)
{
    while (caller->received < size) {
        ssize_t count =
            tls_receive(caller->tls, buffer + caller->received, size - caller->received);
        if (count < 0)
            return false;
        caller->received += (size_t)count;
    }
    caller->received = 0;
    return true;
}

/* Without a cork, each header and each small piece would take a packet of its own. */
static void set_cork(const struct caller *caller, int is_corked)
{
    setsockopt(caller->fd, IPPROTO_TCP, TCP_CORK, &is_corked, sizeof is_corked);
}

static bool receive_request(struct caller *caller)
{
    struct blob *request = &caller->request;
    if (!request->data) {
        if (!receive(caller, caller->header, FRAME_HEADER_BYTES))
            return false;
        size_t size = frame_length(caller->header);
        if (size > LIMIT_PEER_FRAME_BYTES) {
            errno = EMSGSIZE;
            return false;
        }
        *request = (struct blob){memory_zeroed(size, 1), size};
    }
    if (!receive(caller, request->data, request->size))
        return false;
    caller->answer = answer_new(caller->sender->store, *request);
    free(request->data);
    *request = (struct blob){0};
    set_cork(caller, true);
    return true;
}

static bool send_frame(struct caller *caller)
{
    if (!answer_send_frame(caller->answer, caller->tls, &caller->sender->throttle))
        return false;
    if (answer_is_sent(caller->answer)) {
        set_cork(caller, false);
        answer_free(caller->answer);
        caller->answer = NULL;
    }
    return true;
}

static bool linger(const struct caller *caller)
{
    struct pollfd watched = {.fd = caller->fd, .events = caller->answer ? POLLOUT : POLLIN};
    return caller->sender->busy_callers <= SENDING_THREADS / 2 && poll(&watched, 1, LINGER_MS) > 0;
}

static void serve(void *context, void *item)
{
    const struct sender *sender = context;
    struct caller *caller = item;
    while (!sender->closing) {
        if (caller->answer ? send_frame(caller) : receive_request(caller))
            continue;
        caller->has_ended = errno != EAGAIN;
        if (caller->has_ended || !linger(caller))
            return;
    }
}

static void submit(struct caller *caller)
{
    caller->sender->busy_callers++;
    pool_submit(caller->sender->pool, caller);
}

static void drop(struct caller *caller)
{
    list_remove(&caller->link);
    uv_close((uv_handle_t *)&caller->poll, loop_free_owner);
    answer_free(caller->answer);
    free(caller->request.data);
    tls_free(caller->tls);
    close(caller->fd);
}

/* The thread finds out about an error too. */
static void on_ready(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct caller *caller = poll->data;
    uv_poll_stop(poll);
    list_remove(&caller->link);
    submit(caller);
}

static void served(void *context, void *item)
{
    struct sender *sender = context;
    struct caller *caller = item;
    sender->busy_callers--;
    if (caller->has_ended) {
        drop(caller);
        return;
    }
    caller->deadline_ms = uv_now(sender->sweep.loop) + sender->wait_ms;
    list_append(caller->answer ? &sender->blocked : &sender->idle, &caller->link);
    uv_poll_start(&caller->poll, caller->answer ? UV_WRITABLE : UV_READABLE, on_ready);
    if (list_length(&sender->idle) > IDLE_CALLERS)
        drop(list_first(&sender->idle, struct caller, link));
}

void sender_add(struct sender *sender, int fd, struct tls *tls)
{
    tls_prepare_for_bulk(tls);
    struct caller *caller = memory_new(struct caller);
    *caller = (struct caller){.sender = sender, .fd = fd, .tls = tls};
    list_init(&caller->link);
    loop_poll_init(sender->sweep.loop, &caller->poll, fd, caller);
    submit(caller);
}

static void drop_until(struct list *callers, uint64_t now_ms)
{
    list_each (struct caller, caller, callers, link)
        if (caller->deadline_ms <= now_ms)
            drop(caller);
}

static void sweep(uv_timer_t *timer)
{
    struct sender *sender = timer->data;
    drop_until(&sender->idle, uv_now(timer->loop));
    drop_until(&sender->blocked, uv_now(timer->loop));
}

struct sender *sender_new(uv_loop_t *loop, const struct store *store, int64_t wait_ms)
{
    struct sender *sender = memory_new(struct sender);
    sender->store = store;
    sender->wait_ms = (uint64_t)wait_ms;
    sender->pool = pool_open(loop, "epochd-send", SENDING_THREADS, serve, served, sender);
    pool_lower_priority(sender->pool);
    list_init(&sender->idle);
    list_init(&sender->blocked);
    loop_timer_init(loop, &sender->sweep, sender);
    uint64_t interval_ms = sender->wait_ms / TIMEOUTS_PER_WAIT;
    uv_timer_start(&sender->sweep, sweep, interval_ms, interval_ms);
    return sender;
}

void sender_set_bandwidth(struct sender *sender, uint64_t bytes_per_second)
{
    throttle_set(&sender->throttle, bytes_per_second);
}

void sender_free(struct sender *sender)
{
    sender->closing = true;
    throttle_set(&sender->throttle, 0);
    pool_close(sender->pool);
    drop_until(&sender->idle, UINT64_MAX);
    drop_until(&sender->blocked, UINT64_MAX);
    uv_close((uv_handle_t *)&sender->sweep, loop_free_owner);
}
