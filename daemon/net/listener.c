/*
 * A lock file beside a Unix socket says whether its daemon is alive. With the lock in hand, a
 * socket that is already there and that nobody holds is stale, and is replaced. Anything else of
 * that name is left alone. A socket that systemd passes stays systemd's: it is only ever closed, so
 * that callers queue there for the next daemon.
 */
#include "daemon/net/listener.h"

#include <libgen.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>

#include "common/address.h"
#include "daemon/io/fs.h"
#include "daemon/io/lock.h"
#include "daemon/io/log.h"
#include "daemon/io/loop.h"

enum {
    ACCEPTS_PER_TURN = 64,
    /* Out of descriptors, the socket stays readable, and would keep the loop spinning. */
    ACCEPT_PAUSE_MS = 100,
};

struct listener {
    uv_poll_t poll;
    uv_timer_t pause;
    int open_handles;
    int fd;
    int lock_fd;           /* held if we made the path */
    char *path;            /* of a Unix socket */
    struct listener *next; /* on another address or path */
    listener_accepted *accepted;
    void *context;
};

static void on_ready(uv_poll_t *poll, int status, int events);

static void resume(uv_timer_t *pause)
{
    struct listener *listener = pause->data;
    uv_poll_start(&listener->poll, UV_READABLE, on_ready);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct listener *listener = poll->data;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            listener->accepted(listener->context, fd);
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

static struct listener *listener_new(uv_loop_t *loop, int fd)
{
    struct listener *listener = memory_new(struct listener);
    *listener = (struct listener){.open_handles = 2, .fd = fd, .lock_fd = -1};
    loop_poll_init(loop, &listener->poll, fd, listener);
    loop_timer_init(loop, &listener->pause, listener);
    return listener;
}

/* Returns NULL with errno set. */
static struct listener *listen_at(uv_loop_t *loop, const struct sockaddr *address, socklen_t size)
{
    scoped_fd fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* [::] takes IPv4 too, whatever net.ipv6.bindv6only says. */
    if (fd >= 0 && address->sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, address, size) < 0 || listen(fd, SOMAXCONN) < 0)
        return NULL;
    return listener_new(loop, scope_take_fd(&fd));
}

/* Returns the lock, or -1. */
static int lock_and_remove_stale(const char *path, struct error *error)
{
    scoped_memory char *copy = memory_copy_text(path);
    if (!fs_make_path(dirname(copy), FS_PUBLIC_DIR)) {
        error_set_system(error, errno, "cannot make the directory of %s (see --socket)", path);
        return -1;
    }
    scoped_memory char *lock_path = memory_format("%s.lock", path);
    scoped_memory char *what = memory_format("the socket %s", path);
    scoped_fd lock = lock_take(lock_path, what, "--socket", error);
    if (lock < 0)
        return -1;
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode)) {
        error_set(error, ERROR_INVALID, "%s exists and is not a socket; choose another --socket",
                  path);
        return -1;
    }
    if (address_is_listened_on(path)) {
        error_set(error, ERROR_BUSY,
                  "another program, probably systemd, listens on %s; use its epochd, stop "
                  "epochd.socket, or choose another --socket",
                  path);
        return -1;
    }
    unlink(path);
    return scope_take_fd(&lock);
}

static struct listener *make_unix(uv_loop_t *loop, const char *path, struct error *error)
{
    scoped_fd lock = address_check_path(path, error) ? lock_and_remove_stale(path, error) : -1;
    if (lock < 0)
        return NULL;
    scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* Anyone may connect: the kernel tells us who it is. */
    if (fd < 0 || !address_bind_path(fd, path) || chmod(path, 0666) < 0 ||
        listen(fd, SOMAXCONN) < 0) {
        error_set_system(error, errno, "cannot listen on %s", path);
        return NULL;
    }
    struct listener *listener = listener_new(loop, scope_take_fd(&fd));
    listener->lock_fd = scope_take_fd(&lock);
    listener->path = memory_copy_text(path);
    return listener;
}

static struct listener *adopt(uv_loop_t *loop, int fd, struct error *error)
{
    struct sockaddr_un address = {0};
    if (sd_is_socket_unix(fd, SOCK_STREAM, true, NULL, 0) <= 0 ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address - 1}) < 0 ||
        !address.sun_path[0]) {
        error_set(error, ERROR_INVALID,
                  "descriptor %d from systemd is not a listening Unix stream socket with a path; "
                  "the socket unit needs ListenStream=/PATH and Accept=no, and TCP is set with "
                  "--listen and --metrics",
                  fd);
        return NULL;
    }
    /* This also makes it non-blocking. */
    struct listener *listener = listener_new(loop, fd);
    listener->path = memory_copy_text(address.sun_path);
    return listener;
}

/* By the file, which /run and /var/run reach alike. */
static bool serves(const struct listener *listener, const char *path)
{
    scoped_memory char *wanted = realpath(path, NULL);
    for (; listener && wanted; listener = listener->next) {
        scoped_memory char *served = realpath(listener->path, NULL);
        if (served && strcmp(served, wanted) == 0)
            return true;
    }
    return false;
}

/* Without one more, it closes them all. */
static bool add(struct listener **all, struct listener *one_more)
{
    if (one_more)
        one_more->next = *all;
    else
        listener_close(*all);
    *all = one_more;
    return one_more != NULL;
}

struct listener *listener_open_unix(uv_loop_t *loop, const char *path, bool is_required,
                                    struct error *error)
{
    int passed = sd_listen_fds(false);
    if (passed < 0) {
        error_set_system(error, -passed, "cannot take the sockets that LISTEN_FDS announces");
        return NULL;
    }
    struct listener *all = NULL;
    for (int i = passed - 1; i >= 0; i--)
        if (!add(&all, adopt(loop, SD_LISTEN_FDS_START + i, error)))
            return NULL;
    if (!all || (is_required && !serves(all, path)))
        add(&all, make_unix(loop, path, error));
    return all;
}

const char *listener_path(const struct listener *listener)
{
    return listener->path;
}

struct listener *listener_open_tcp(uv_loop_t *loop, const char *address, const char *flag,
                                   struct error *error)
{
    struct addrinfo *targets = address_resolve(address, error);
    if (!targets)
        return NULL;
    /* A name may also stand for addresses that this machine lacks, such as IPv6 ones. */
    struct listener *all = NULL;
    for (const struct addrinfo *target = targets; target; target = target->ai_next) {
        struct listener *listener = listen_at(loop, target->ai_addr, target->ai_addrlen);
        if (listener)
            add(&all, listener);
        else
            error_set_system(error, errno, "cannot listen on %s (see %s)", address, flag);
    }
    freeaddrinfo(targets);
    return all;
}

void listener_start(struct listener *listener, listener_accepted *accepted, void *context)
{
    for (; listener; listener = listener->next) {
        listener->accepted = accepted;
        listener->context = context;
        resume(&listener->pause);
    }
}

static void handle_closed(uv_handle_t *handle)
{
    struct listener *listener = handle->data;
    if (--listener->open_handles > 0)
        return;
    scope_close(&listener->fd);
    scope_close(&listener->lock_fd);
    free(listener->path);
    free(listener);
}

void listener_close(struct listener *listener)
{
    for (; listener; listener = listener->next) {
        if (listener->lock_fd >= 0)
            unlink(listener->path);
        uv_close((uv_handle_t *)&listener->poll, handle_closed);
        uv_close((uv_handle_t *)&listener->pause, handle_closed);
    }
}
