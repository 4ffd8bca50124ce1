#include "tests/fuzz/playback.h"

#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "common/dial.h"
#include "common/scope.h"
#include "tests/fuzz/fuzz.h"

struct tls {
    size_t played;
    bool must_wait;
};

struct playback playback;

struct tls *playback_accept(int *fd)
{
    *fd = eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK);
    expect(*fd >= 0);
    return memory_new(struct tls);
}

struct tls *dial(const struct dialer *dialer, const char *address, const struct key *key,
                 enum tls_purpose purpose, struct error *error)
{
    (void)address;
    (void)key;
    (void)purpose;
    (void)error;
    scoped_fd ready;
    struct tls *tls = playback_accept(&ready);
    expect(dup2(ready, dialer->open_socket(dialer->context, AF_UNIX)) >= 0);
    return tls;
}

void tls_free(struct tls *tls)
{
    playback.ended += tls != NULL;
    free(tls);
}

bool tls_check_versions(const struct tls *tls, const char *other_end, const char *this_end,
                        struct error *error)
{
    (void)tls;
    (void)other_end;
    (void)this_end;
    (void)error;
    return true;
}

ssize_t tls_receive(struct tls *tls, void *data, size_t size)
{
    size_t left = playback.input.size - tls->played;
    if (tls->must_wait || left == 0) {
        errno = tls->must_wait ? EAGAIN : ECONNRESET;
        tls->must_wait = false;
        return -1;
    }
    size = size < left ? size : left;
    tls->must_wait = playback.piece_bytes && playback.piece_bytes <= size;
    size = tls->must_wait ? playback.piece_bytes : size;
    memcpy(data, playback.input.data + tls->played, size);
    tls->played += size;
    return (ssize_t)size;
}

/* The copy lets ASan check what is sent. */
ssize_t tls_send(struct tls *tls, const void *data, size_t size)
{
    (void)tls;
    free(memory_copy(data, size));
    return (ssize_t)size;
}

void tls_prepare_for_bulk(struct tls *tls)
{
    (void)tls;
}

bool tls_has_pending(const struct tls *tls)
{
    (void)tls;
    return false;
}
