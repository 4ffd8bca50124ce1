/*
 * A lock file beside the socket says whether its daemon is alive. With the lock in hand, a socket
 * that is already there is stale, and is replaced. Anything else of that name is left alone.
 */
#include "daemon/net/listener.h"

#include <libgen.h>
#include <sys/socket.h>

#include "daemon/lock.h"
#include "daemon/log.h"
#include "daemon/store/fs.h"
#include "proto/address.h"

enum {
    ACCEPTS_PER_TURN = 64,
    /* Out of descriptors, the socket stays readable, and would keep the loop spinning. */
    ACCEPT_PAUSE_MS = 100,
};

struct listener {
    uv_poll_t poll;
    uv_timer_t pause;
    int open_handles;
    struct sockaddr_un address;
    int fd, lock_fd;
    struct connections *connections;
};

static void resume(uv_timer_t *pause)
{
    listener_start(pause->data);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct listener *listener = poll->data;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            connections_add(listener->connections, fd);
            continue;
        }
        if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
            log_write(LOG_WARNING, "cannot accept a connection: %s", uv_strerror(-errno));
            uv_poll_stop(poll);
            uv_timer_start(&listener->pause, resume, ACCEPT_PAUSE_MS, 0);
        }
        return;
    }
}

static bool bind_socket(struct listener *listener, const char *path, struct error *error)
{
    scoped_memory char *copy = memory_copy_text(path);
    if (!address_from_path(&listener->address, path, error))
        return false;
    if (!fs_make_path(dirname(copy), FS_PUBLIC_DIR))
        return fail_errno(error, "cannot make the directory of %s (see --socket)", path);

    scoped_memory char *lock_path = memory_format("%s.lock", path);
    scoped_memory char *what = memory_format("the socket %s", path);
    listener->lock_fd = lock_take(lock_path, what, "--socket", error);
    if (listener->lock_fd < 0)
        return false;
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
        return fail(error, ERROR_INVALID, "%s exists and is not a socket; choose another --socket",
                    path);
    unlink(path);

    /* Anyone may connect: the kernel tells us who it is. */
    listener->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener->fd < 0 ||
        bind(listener->fd, (struct sockaddr *)&listener->address, sizeof listener->address) < 0 ||
        chmod(path, 0666) < 0 || listen(listener->fd, SOMAXCONN) < 0)
        return fail_errno(error, "cannot listen on %s", path);
    return true;
}

static void free_listener(struct listener *listener)
{
    scope_close(&listener->fd);
    scope_close(&listener->lock_fd);
    free(listener);
}

struct listener *listener_open(uv_loop_t *loop, const char *path, struct connections *connections,
                               struct error *error)
{
    struct listener *listener = memory_new(struct listener);
    listener->fd = listener->lock_fd = -1;
    listener->connections = connections;
    if (!bind_socket(listener, path, error) ||
        (uv_poll_init(loop, &listener->poll, listener->fd) < 0 &&
         !fail(error, ERROR_UNAVAILABLE, "cannot watch %s", path))) {
        free_listener(listener);
        return NULL;
    }
    uv_timer_init(loop, &listener->pause);
    listener->poll.data = listener->pause.data = listener;
    listener->open_handles = 2;
    return listener;
}

void listener_start(struct listener *listener)
{
    uv_poll_start(&listener->poll, UV_READABLE, on_ready);
}

static void handle_closed(uv_handle_t *handle)
{
    struct listener *listener = handle->data;
    if (--listener->open_handles == 0)
        free_listener(listener);
}

void listener_close(struct listener *listener)
{
    unlink(listener->address.sun_path);
    uv_close((uv_handle_t *)&listener->poll, handle_closed);
    uv_close((uv_handle_t *)&listener->pause, handle_closed);
}
