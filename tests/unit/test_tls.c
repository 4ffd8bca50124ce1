/* Both ends of a TLS connection, in one thread. */
#include <openssl/evp.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "common/text.h"
#include "common/tls_records.h"
#include "daemon/net/connection.h"
#include "proto/protocol.h"
#include "tests/unit/unit.h"

enum {
    RECORD_BYTES = 16 * 1024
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

static void connect_for_bulk(void)
{
    connect_ends();
    tls_prepare_for_bulk(answerer.tls);
    tls_prepare_for_bulk(caller.tls);
}

TEST(bulk_arrives_whatever_the_sizes_of_its_sends_and_reads)
{
    static uint8_t sent[3 * TLS_RECORD_BYTES], received[sizeof sent];
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (uint8_t)(i % 251);
    connect_for_bulk();
    for (size_t most = 1001; most < 1000 * sizeof sent; most *= 1000) {
        memset(received, 0, sizeof received);
        for (size_t out = 0, in = 0; in < sizeof sent;) {
            ssize_t count =
                out < sizeof sent ? tls_send(caller.tls, sent + out, sizeof sent - out) : 0;
            out += count > 0 ? (size_t)count : 0;
            size_t room = sizeof sent - in < most ? sizeof sent - in : most;
            count = tls_receive(answerer.tls, received + in, room);
            ck_assert(count > 0 || errno == EAGAIN);
            in += count > 0 ? (size_t)count : 0;
        }
        ck_assert(memcmp(sent, received, sizeof sent) == 0);
    }
    close_end(caller);
    close_end(answerer);
}

struct record {
    uint8_t bytes[FRAME_HEADER_BYTES + sizeof(uint64_t) + TLS_RECORD_TAG_BYTES];
};

/* Of eight zeros, taken off the socket before the other end sees it. */
static struct record intercept(struct end from, struct end to)
{
    struct record record;
    ck_assert(tls_send(from.tls, &(uint64_t){0}, sizeof(uint64_t)) == sizeof(uint64_t));
    ck_assert(recv(to.fd, &record, sizeof record, 0) == sizeof record);
    return record;
}

static bool caller_accepts(struct record record)
{
    uint64_t plain = 1;
    ck_assert(send(answerer.fd, &record, sizeof record, 0) == sizeof record);
    ssize_t count = tls_receive(caller.tls, &plain, sizeof plain);
    ck_assert(count < 0 || plain == 0);
    return count > 0;
}

TEST_EACH(a_changed_bulk_record_ends_the_connection, sizeof(struct record))
{
    connect_for_bulk();
    struct record record = intercept(answerer, caller);
    record.bytes[_i] ^= 4;
    ck_assert(!caller_accepts(record));
    ck_assert(!caller_accepts(intercept(answerer, caller)));
    /* A length that is too great, and within the limit, is still waiting for its bytes. */
    ck_assert(errno == ECONNRESET || _i == 2);
    close_end(caller);
    close_end(answerer);
}

TEST_EACH(a_bulk_record_out_of_its_place_is_refused, 3)
{
    connect_for_bulk();
    struct record first = intercept(answerer, caller);
    struct record misplaced[] = {first, intercept(answerer, caller), intercept(caller, answerer)};
    ck_assert(_i > 0 || caller_accepts(first));
    ck_assert(!caller_accepts(misplaced[_i]));
    close_end(caller);
    close_end(answerer);
}

/* With the key that docs/protocol.md gives for it. */
static bool opens_as_documented(SSL *ssl, struct record record, uint64_t number)
{
    static const char label[] = "EXPERIMENTAL epochd caller records";
    uint8_t key[16];
    uint8_t plain[sizeof(uint64_t)];
    uint64_t generation = htobe64(number / 1024);
    uint32_t nonce[] = {0, 0, htobe32((uint32_t)number)};
    uint8_t *body = record.bytes + FRAME_HEADER_BYTES;
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    bool opens = SSL_export_keying_material(ssl, key, sizeof key, label, strlen(label),
                                            (uint8_t *)&generation, sizeof generation, 1) &&
                 EVP_DecryptInit(cipher, EVP_aes_128_gcm(), key, (uint8_t *)nonce) &&
                 EVP_DecryptUpdate(cipher, NULL, &(int){0}, record.bytes, FRAME_HEADER_BYTES) &&
                 EVP_DecryptUpdate(cipher, plain, &(int){0}, body, sizeof plain) &&
                 EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, 16, body + sizeof plain) &&
                 EVP_DecryptFinal(cipher, plain, &(int){0});
    EVP_CIPHER_CTX_free(cipher);
    return opens;
}

TEST(each_bulk_record_has_its_own_nonce_and_the_key_changes)
{
    connect_ends();
    /* Its first member. */
    SSL *ssl = *(SSL **)answerer.tls;
    tls_prepare_for_bulk(caller.tls);
    for (uint64_t number = 0; number < TLS_RECORDS_PER_KEY + 2; number++)
        ck_assert(opens_as_documented(ssl, intercept(caller, answerer), number));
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
