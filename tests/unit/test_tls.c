/* Both ends of a TLS connection, in one thread. */
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "daemon/net/connection.h"
#include "proto/protocol.h"
#include "tests/unit/unit.h"

enum {
    RECORD_BYTES = 16 * 1024,
    /* The header, the inner type and the tag. */
    RECORD_OVERHEAD_BYTES = 5 + 1 + 16,
    KEY_UPDATE_BYTES = RECORD_OVERHEAD_BYTES + 5,
};

struct end {
    int fd;
    struct tls *tls;
};

static struct end caller, answerer;

static void connect_ends(void)
{
    struct error error;
    struct key key;
    int fds[2];
    assert_succeeds(key_generate(&key, &error));
    ck_assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
    caller = (struct end){fds[0], tls_new_caller(fds[0], &key, TLS_LINK)};
    answerer = (struct end){fds[1], tls_new_answerer(fds[1], &key)};
    for (int called = 1, answered = 1; called || answered;) {
        called = tls_handshake(caller.tls, &error);
        answered = tls_handshake(answerer.tls, &error);
        assert_succeeds(called >= 0 && answered >= 0);
    }
}

static void close_end(struct end end)
{
    tls_free(end.tls);
    close(end.fd);
}

/* Returns what it took on the wire, or 0 if it did not arrive as it was sent. */
static int pass_record(uint32_t number)
{
    static uint32_t sent[RECORD_BYTES / sizeof number], received[RECORD_BYTES / sizeof number];
    int on_wire = 0;
    sent[0] = number;
    bool passed = tls_send(answerer.tls, sent, RECORD_BYTES) == RECORD_BYTES &&
                  ioctl(caller.fd, FIONREAD, &on_wire) == 0 &&
                  tls_receive(caller.tls, received, RECORD_BYTES) == RECORD_BYTES;
    return passed && received[0] == number ? on_wire : 0;
}

TEST(a_long_transfer_changes_its_key)
{
    enum {
        RECORDS = 300 * 1024 * 1024 / RECORD_BYTES
    };
    connect_ends();
    tls_prepare_for_bulk(answerer.tls, true);
    tls_prepare_for_bulk(caller.tls, false);
    int64_t extra_bytes = 0;
    for (uint32_t i = 0; i < RECORDS; i++)
        extra_bytes += pass_record(i) - (RECORD_BYTES + RECORD_OVERHEAD_BYTES);
    ck_assert_int_eq(extra_bytes, KEY_UPDATE_BYTES);
    close_end(caller);
    close_end(answerer);
}

static struct connection *connection;

static void count_frame(void *count, const uint8_t *data, size_t size)
{
    (void)data;
    (void)size;
    ++*(int *)count;
}

static void close_connection(void *count, int64_t silent_ms)
{
    (void)count;
    (void)silent_ms;
    connection_close(connection);
}

TEST(the_last_frame_of_a_peer_is_read_after_sends_to_it_have_failed)
{
    static const struct connection_kind kind = {.frame_bytes = RECORD_BYTES,
                                                .backlog_bytes = RECORD_BYTES,
                                                .on_frame = count_frame,
                                                .on_end = close_connection};
    uint8_t frame[FRAME_HEADER_BYTES + 1] = {0};
    frame_put_length(frame, 1);
    connect_ends();
    ck_assert(tls_send(caller.tls, frame, sizeof frame) == sizeof frame);
    close_end(caller);

    int frames = 0;
    connection = connection_new(uv_default_loop(), answerer.fd, answerer.tls, &kind, &frames);
    for (size_t size = 2; size > 0; size--)
        connection_send(connection, (struct blob){memory_zeroed(size, 1), size}, -1);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    ck_assert_int_eq(frames, 1);
    ck_assert(uv_loop_close(uv_default_loop()) == 0);
}
