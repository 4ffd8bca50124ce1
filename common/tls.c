#include "common/tls.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>

#include "common/text.h"
#include "common/tls_records.h"
#include "proto/protocol.h"

enum {
    /* Of a TLS extension, from the range for private use. */
    VERSION_EXTENSION = 0xff45,
};

/* What two daemons tell each other in that extension. Every release must be able to read it. */
struct version {
    uint32_t big_endian_protocol;
    char release[28]; /* padded with zeros */
};

struct tls {
    SSL *ssl;
    int fd;
    struct key own_key, caller_key;
    const struct keyring *ring; /* or NULL */
    char refusal[128];          /* why the ring has no key for the caller, if it has none */
    enum tls_purpose purpose;   /* TLS_PURPOSE_COUNT until it is known */
    struct version own_version, other_version;
    bool is_bulk;
    struct tls_records records; /* in place of OpenSSL's, for bulk */
};

static const char *const protocols[TLS_PURPOSE_COUNT] = {
    [TLS_CLIENT] = "epochd",
    [TLS_LINK] = "epochd-link",
    [TLS_CATALOG] = "epochd-catalog",
    [TLS_TRANSFER] = "epochd-transfer",
};

static SSL_CTX *context;
static BIO_METHOD *socket_method;

/* OpenSSL's own socket would raise SIGPIPE in the worker. */
static int socket_write(BIO *bio, const char *data, int size)
{
    const struct tls *tls = BIO_get_data(bio);
    ssize_t count = send(tls->fd, data, (size_t)size, MSG_DONTWAIT | MSG_NOSIGNAL);
    BIO_clear_retry_flags(bio);
    if (count < 0 && errno == EAGAIN)
        BIO_set_retry_write(bio);
    return (int)count;
}

static int socket_read(BIO *bio, char *data, int size)
{
    const struct tls *tls = BIO_get_data(bio);
    ssize_t count = recv(tls->fd, data, (size_t)size, MSG_DONTWAIT);
    BIO_clear_retry_flags(bio);
    if (count < 0 && errno == EAGAIN)
        BIO_set_retry_read(bio);
    return (int)count;
}

/* It never owns to BIO_eof(), with which a peer that hangs up would count as a failure of TLS. */
static long socket_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static unsigned give_secret(const struct key *key, unsigned char *secret, unsigned size)
{
    if (size < KEY_SECRET_BYTES)
        return 0;
    memcpy(secret, key->secret, KEY_SECRET_BYTES);
    return KEY_SECRET_BYTES;
}

static unsigned offer_key(SSL *ssl, const char *hint, char *identity, unsigned identity_size,
                          unsigned char *secret, unsigned size)
{
    (void)hint;
    const struct tls *tls = SSL_get_app_data(ssl);
    text_copy(identity, identity_size, key_identity(&tls->own_key).text);
    return give_secret(&tls->own_key, secret, size);
}

/* OpenSSL stops at the first identity that we know, and then demands proof of that key. */
static unsigned find_key(SSL *ssl, const char *identity, unsigned char *secret, unsigned size)
{
    struct tls *tls = SSL_get_app_data(ssl);
    struct error error = {0};
    bool is_found = tls->ring ? keyring_find(tls->ring, identity, &tls->caller_key, &error)
                              : key_derive(&tls->own_key, identity, &tls->caller_key);
    text_copy(tls->refusal, sizeof tls->refusal, error.text);
    return is_found ? give_secret(&tls->caller_key, secret, size) : 0;
}

static enum tls_purpose find_purpose(const unsigned char *name, size_t length)
{
    for (enum tls_purpose purpose = 0; purpose < TLS_PURPOSE_COUNT; purpose++)
        if (length == strlen(protocols[purpose]) && memcmp(name, protocols[purpose], length) == 0)
            return purpose;
    return TLS_PURPOSE_COUNT;
}

/* The first that we know: a later release may offer others. OpenSSL has checked the list's form. */
static int choose_purpose(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_size,
                          const unsigned char *offered, unsigned size, void *unused)
{
    (void)unused;
    struct tls *tls = SSL_get_app_data(ssl);
    for (unsigned at = 0; at < size; at += 1U + offered[at]) {
        *chosen_size = offered[at];
        *chosen = offered + at + 1;
        tls->purpose = find_purpose(*chosen, *chosen_size);
        if (tls->purpose != TLS_PURPOSE_COUNT)
            return SSL_TLSEXT_ERR_OK;
    }
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* These two have the parameters that OpenSSL gives them. */
// NOLINTBEGIN(readability-non-const-parameter,readability-function-size)
static int send_version(SSL *ssl, unsigned type, unsigned message, const unsigned char **data,
                        size_t *size, X509 *certificate, size_t depth, int *alert, void *unused)
{
    (void)type, (void)message, (void)certificate, (void)depth, (void)alert, (void)unused;
    const struct tls *tls = SSL_get_app_data(ssl);
    *data = (const unsigned char *)&tls->own_version;
    *size = sizeof tls->own_version;
    return tls->purpose != TLS_CLIENT;
}

static int receive_version(SSL *ssl, unsigned type, unsigned message, const unsigned char *data,
                           size_t size, X509 *certificate, size_t depth, int *alert, void *unused)
{
    (void)type, (void)message, (void)certificate, (void)depth, (void)unused;
    struct tls *tls = SSL_get_app_data(ssl);
    if (size < sizeof tls->other_version) {
        *alert = SSL_AD_DECODE_ERROR;
        return 0;
    }
    memcpy(&tls->other_version, data, sizeof tls->other_version);
    return 1;
}
// NOLINTEND(readability-non-const-parameter,readability-function-size)

static void set_up(void)
{
    socket_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "epochd");
    SSL_CTX *made = socket_method ? SSL_CTX_new(TLS_method()) : NULL;
    /* With one suite, its hash is always the one that these key callbacks stand for. */
    if (!made || !SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256") ||
        !SSL_CTX_add_custom_ext(made, VERSION_EXTENSION,
                                SSL_EXT_CLIENT_HELLO | SSL_EXT_TLS1_3_ENCRYPTED_EXTENSIONS,
                                send_version, NULL, NULL, receive_version, NULL)) {
        SSL_CTX_free(made);
        return;
    }
    BIO_meth_set_write(socket_method, socket_write);
    BIO_meth_set_read(socket_method, socket_read);
    BIO_meth_set_ctrl(socket_method, socket_control);
    SSL_CTX_set_psk_client_callback(made, offer_key);
    SSL_CTX_set_psk_server_callback(made, find_key);
    SSL_CTX_set_alpn_select_cb(made, choose_purpose, NULL);
    /* With no certificate and no ticket, the key is the only way in. */
    SSL_CTX_set_num_tickets(made, 0);
    SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(made, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
    context = made;
}

static struct tls *new_tls(int fd, const struct key *key, enum tls_purpose purpose)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    struct tls *tls = context ? calloc(1, sizeof *tls) : NULL;
    if (!tls)
        return NULL;
    *tls = (struct tls){.ssl = SSL_new(context), .fd = fd, .own_key = *key, .purpose = purpose};
    tls->own_version = (struct version){htobe32(PEER_PROTOCOL_VERSION), PACKAGE_VERSION};
    /* The one release that does not send its version. */
    tls->other_version = (struct version){htobe32(1), "0.1.0"};
    BIO *bio = tls->ssl ? BIO_new(socket_method) : NULL;
    if (!bio) {
        tls_free(tls);
        return NULL;
    }
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls->ssl, bio, bio);
    SSL_set_app_data(tls->ssl, tls);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return tls;
}

struct tls *tls_new_caller(int fd, const struct key *key, enum tls_purpose purpose)
{
    char offer[32];
    text_format(offer, sizeof offer, "%c%s", (int)strlen(protocols[purpose]), protocols[purpose]);
    struct tls *tls = new_tls(fd, key, purpose);
    if (!tls || SSL_set_alpn_protos(tls->ssl, (uint8_t *)offer, (unsigned)strlen(offer)) != 0) {
        tls_free(tls);
        return NULL;
    }
    tls->caller_key = *key;
    /* No certificate is trusted, so a server that offers one in place of the key is refused. */
    SSL_set_verify(tls->ssl, SSL_VERIFY_PEER, NULL);
    SSL_set_connect_state(tls->ssl);
    return tls;
}

struct tls *tls_new_answerer(int fd, const struct key *cluster_key)
{
    struct tls *tls = new_tls(fd, cluster_key, TLS_PURPOSE_COUNT);
    if (tls)
        SSL_set_accept_state(tls->ssl);
    return tls;
}

void tls_accept_keyring(struct tls *tls, const struct keyring *ring)
{
    tls->ring = ring;
}

void tls_free(struct tls *tls)
{
    if (!tls)
        return;
    tls_records_clear(&tls->records);
    SSL_free(tls->ssl);
    explicit_bzero(tls, sizeof *tls);
    free(tls);
}

static bool check_caller(const struct tls *tls, struct error *error)
{
    if (!SSL_session_reused(tls->ssl) || tls->purpose == TLS_PURPOSE_COUNT)
        return fail(error, ERROR_DENIED, "the other side is not an epochd");
    if (tls->purpose != TLS_CLIENT && !tls->caller_key.for_cluster)
        return fail(error, ERROR_DENIED, "it has a user's key, and a node needs the cluster's");
    return true;
}

/* OpenSSL's own words for a wrong key mean nothing to an operator. */
static void explain_failure(const struct tls *tls, unsigned long failure, struct error *error)
{
    int code = ERR_GET_REASON(failure);
    const char *reason = ERR_reason_error_string(failure);
    if (*tls->refusal)
        error_set(error, ERROR_DENIED, "%s", tls->refusal);
    else if (code == SSL_R_BINDER_DOES_NOT_VERIFY)
        error_set(error, ERROR_DENIED, "its key is wrong; both sides need keys of one cluster");
    else if (!SSL_is_server(tls->ssl) && code > SSL_AD_REASON_OFFSET)
        error_set(error, ERROR_DENIED,
                  "the key was refused: it is another cluster's, or was retired or revoked; both "
                  "sides need keys of one cluster");
    else
        error_set(error, ERROR_DENIED, "TLS failed (%s); both sides need keys of one cluster",
                  reason ? reason : "no reason given");
}

int tls_handshake(struct tls *tls, struct error *error)
{
    ERR_clear_error();
    int outcome = SSL_get_error(tls->ssl, SSL_do_handshake(tls->ssl));
    unsigned long failure = ERR_peek_error();
    ERR_clear_error();
    switch (outcome) {
    case SSL_ERROR_NONE:
        return check_caller(tls, error) ? 0 : -1;
    case SSL_ERROR_WANT_READ:
        return POLLIN;
    case SSL_ERROR_WANT_WRITE:
        return POLLOUT;
    case SSL_ERROR_SSL:
        explain_failure(tls, failure, error);
        return -1;
    default:
        error_set(error, ERROR_UNAVAILABLE, "the connection was closed during the handshake");
        return -1;
    }
}

const struct key *tls_caller_key(const struct tls *tls)
{
    return &tls->caller_key;
}

enum tls_purpose tls_purpose(const struct tls *tls)
{
    return tls->purpose;
}

bool tls_check_versions(const struct tls *tls, const char *other_end, const char *this_end,
                        struct error *error)
{
    const struct version *other = &tls->other_version;
    uint32_t protocol = be32toh(other->big_endian_protocol);
    if (tls->purpose == TLS_CLIENT || protocol == PEER_PROTOCOL_VERSION)
        return true;
    return fail(error, ERROR_UNAVAILABLE,
                "%s runs epochd %.*s (peer protocol %u), and %s runs epochd %s (peer protocol %d); "
                "upgrade all nodes to the same release",
                other_end, (int)sizeof other->release, other->release, protocol, this_end,
                PACKAGE_VERSION, PEER_PROTOCOL_VERSION);
}

/* The queue of errors is the thread's, and the worker may be using OpenSSL too. */
static ssize_t conclude(const struct tls *tls, int result, size_t count)
{
    if (result > 0)
        return (ssize_t)count;
    int outcome = SSL_get_error(tls->ssl, result);
    ERR_clear_error();
    errno = outcome == SSL_ERROR_WANT_READ || outcome == SSL_ERROR_WANT_WRITE ? EAGAIN : ECONNRESET;
    return -1;
}

ssize_t tls_receive(struct tls *tls, void *data, size_t size)
{
    if (tls->is_bulk)
        return tls_records_receive(&tls->records, data, size);
    size_t count = 0;
    ERR_clear_error();
    int result = SSL_read_ex(tls->ssl, data, size, &count);
    return conclude(tls, result, count);
}

ssize_t tls_send(struct tls *tls, const void *data, size_t size)
{
    if (tls->is_bulk)
        return tls_records_send(&tls->records, data, size);
    size_t count = 0;
    ERR_clear_error();
    int result = SSL_write_ex(tls->ssl, data, size, &count);
    return conclude(tls, result, count);
}

/* OpenSSL has read nothing past the handshake, and with no tickets it has nothing more to say. */
void tls_prepare_for_bulk(struct tls *tls)
{
    tls->is_bulk = true;
    tls->records = (struct tls_records){tls->ssl, tls->fd};
}

bool tls_has_pending(const struct tls *tls)
{
    return SSL_pending(tls->ssl) > 0 || tls->records.unread_bytes > 0;
}
