/* Both ends of a TLS connection, in one thread. */
#include <openssl/ssl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "common/text.h"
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

TEST(daemons_of_one_version_accept_each_other)
{
    struct error error;
    connect_ends();
    assert_succeeds(tls_check_versions(caller.tls, "it", "this node", &error));
    assert_succeeds(tls_check_versions(answerer.tls, "it", "this node", &error));
    close_end(caller);
    close_end(answerer);
}

/* The number of the version's extension and its bytes, which no release may change. */
enum {
    VERSION_EXTENSION = 0xff45
};
static const uint8_t later_version[40] = "\0\0\0\x63"
                                         "9.9.9";
static uint8_t answered_version[32];
static struct key cluster_key;

// NOLINTBEGIN(readability-non-const-parameter)
static int send_later_version(SSL *ssl, unsigned type, unsigned message, const uint8_t **data,
                              size_t *size, X509 *certificate, size_t depth, int *alert,
                              void *wanted_size)
{
    (void)ssl, (void)type, (void)message, (void)certificate, (void)depth, (void)alert;
    *data = later_version;
    *size = *(const size_t *)wanted_size;
    return 1;
}

static int keep_version(SSL *ssl, unsigned type, unsigned message, const uint8_t *data, size_t size,
                        X509 *certificate, size_t depth, int *alert, void *unused)
{
    (void)ssl, (void)type, (void)message, (void)certificate, (void)depth, (void)alert, (void)unused;
    ck_assert_uint_eq(size, sizeof answered_version);
    memcpy(answered_version, data, size);
    return 1;
}
// NOLINTEND(readability-non-const-parameter)

static unsigned offer_cluster_key(SSL *ssl, const char *hint, char *identity,
                                  unsigned identity_size, uint8_t *secret, unsigned size)
{
    (void)ssl, (void)hint, (void)size;
    text_copy(identity, identity_size, "cluster");
    memcpy(secret, cluster_key.secret, KEY_SECRET_BYTES);
    return KEY_SECRET_BYTES;
}

/* Returns whether `answerer` has completed its handshake. */
static bool call_as_later_release(size_t version_bytes, struct error *error)
{
    static const uint8_t protocol[] = "\13epochd-link";
    int fds[2];
    ck_assert(key_generate(&cluster_key, error));
    ck_assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
    answerer = (struct end){fds[1], tls_new_answerer(fds[1], &cluster_key)};
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL_CTX_set_psk_client_callback(context, offer_cluster_key);
    SSL_CTX_set_alpn_protos(context, protocol, sizeof protocol - 1);
    SSL_CTX_add_custom_ext(context, VERSION_EXTENSION,
                           SSL_EXT_CLIENT_HELLO | SSL_EXT_TLS1_3_ENCRYPTED_EXTENSIONS,
                           send_later_version, NULL, &version_bytes, keep_version, NULL);
    SSL *later = SSL_new(context);
    SSL_set_fd(later, fds[0]);
    int awaited = 1;
    while (awaited > 0) {
        SSL_connect(later);
        awaited = tls_handshake(answerer.tls, error);
    }
    SSL_free(later);
    SSL_CTX_free(context);
    close(fds[0]);
    return awaited == 0;
}

TEST(a_later_release_is_refused_by_name_and_learns_our_version)
{
    struct error error;
    assert_succeeds(call_as_later_release(sizeof later_version, &error));
    assert_fails(
        tls_check_versions(answerer.tls, "it", "this node", &error), ERROR_UNAVAILABLE,
        "it runs epochd 9.9.9 (peer protocol 99), and this node runs epochd " PACKAGE_VERSION);
    ck_assert_uint_eq(frame_length(answered_version), PEER_PROTOCOL_VERSION);
    ck_assert_str_eq((const char *)answered_version + 4, PACKAGE_VERSION);
    close_end(answerer);
}

TEST(a_version_that_is_cut_short_fails_the_handshake)
{
    struct error error;
    assert_fails(call_as_later_release(sizeof answered_version - 1, &error), ERROR_DENIED,
                 "bad extension");
    close_end(answerer);
}

TEST(a_long_transfer_changes_its_key)
{
    enum {
        RECORDS = 300 * 1024 * 1024 / RECORD_BYTES
    };
    connect_ends();
    tls_prepare_for_bulk(answerer.tls);
    tls_prepare_for_bulk(caller.tls);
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
