/* TLS 1.3 with a pre-shared key, on a socket that it does not own. No call blocks or signals. */
#pragma once

#include <sys/types.h>

#include "common/key.h"

/* What a connection is for, which ALPN tells the daemon. All but the first need the cluster key. */
enum tls_purpose {
    TLS_CLIENT,
    TLS_LINK,
    TLS_CATALOG,
    TLS_TRANSFER,
    TLS_PURPOSE_COUNT,
};

struct tls;

/* These return NULL for lack of memory. */
struct tls *tls_new_caller(int fd, const struct key *key, enum tls_purpose purpose);
struct tls *tls_new_answerer(int fd, const struct key *cluster_key);
/* In place of the answerer's one key. The ring must outlive the handshake. */
void tls_accept_keyring(struct tls *tls, const struct keyring *ring);
/* Accepts NULL. */
void tls_free(struct tls *tls);

/* Returns 0 once it is done, -1 if it has failed, or else POLLIN or POLLOUT to wait for. */
int tls_handshake(struct tls *tls, struct error *error);
/* After the handshake. */
const struct key *tls_caller_key(const struct tls *tls);
enum tls_purpose tls_purpose(const struct tls *tls);
/*
 * Fails if the two ends are daemons that differ in PEER_PROTOCOL_VERSION. The
 * error has both versions and the remedy, and calls the two ends by the words that are given.
 */
bool tls_check_versions(const struct tls *tls, const char *other_end, const char *this_end,
                        struct error *error);

/* As recv() and send(). After EAGAIN, the same bytes must be sent again. */
ssize_t tls_receive(struct tls *tls, void *data, size_t size);
ssize_t tls_send(struct tls *tls, const void *data, size_t size);
/*
 * Goes over to the records of tls_records.h. Both ends must, once, straight after the handshake.
 * Bytes that have to be sent again may then have moved.
 */
void tls_prepare_for_bulk(struct tls *tls);
/* Whether there is input that poll() cannot see. */
bool tls_has_pending(const struct tls *tls);
