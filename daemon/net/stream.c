#include "daemon/net/stream.h"

#include <poll.h>
#include <sys/socket.h>

#include "common/dial.h"
#include "common/scope.h"
#include "daemon/net/versions.h"

enum {
    /* How soon a cancellation is noticed. */
    POLL_SLICE_MS = 50
};

static int open_socket(void *context, int family)
{
    struct stream *stream = context;
    scope_close(&stream->fd);
    return stream->fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static bool await(void *context, short events, struct error *error)
{
    const struct stream *stream = context;
    for (int64_t waited_ms = 0; waited_ms < stream->timeout_ms; waited_ms += POLL_SLICE_MS) {
        if (*stream->cancelled)
            return fail(error, ERROR_UNAVAILABLE, "it is out of reach");
        if (poll(&(struct pollfd){.fd = stream->fd, .events = events}, 1, POLL_SLICE_MS) > 0)
            return true;
    }
    return fail(error, ERROR_UNAVAILABLE, "no answer came for %g s",
                (double)stream->timeout_ms / 1000);
}

bool stream_dial(struct stream *stream, const char *address, const struct key *key,
                 enum tls_purpose purpose, struct error *error)
{
    if (!key)
        return fail(error, ERROR_UNAVAILABLE, "this node has no --listen and --key-file");
    stream->tls = dial(&(struct dialer){open_socket, await, stream}, address, key, purpose, error);
    return stream->tls && versions_check(stream->tls, "to", address, error);
}

static bool may_go_on(struct stream *stream, ssize_t count, short events, struct error *error)
{
    if (count > 0)
        return true;
    stream->is_lost = errno != EAGAIN;
    return stream->is_lost ? fail(error, ERROR_UNAVAILABLE, "the connection was lost")
                           : await(stream, events, error);
}

bool stream_send(struct stream *stream, const void *data, size_t size, struct error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = tls_send(stream->tls, (const char *)data + done, size - done);
        if (!may_go_on(stream, count, POLLOUT, error))
            return false;
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

bool stream_receive(struct stream *stream, void *data, size_t size, struct error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = tls_receive(stream->tls, (char *)data + done, size - done);
        if (!may_go_on(stream, count, POLLIN, error))
            return false;
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

void stream_close(struct stream *stream)
{
    tls_free(stream->tls);
    stream->tls = NULL;
    scope_close(&stream->fd);
}
