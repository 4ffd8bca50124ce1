/* A TLS connection that one thread uses, and blocks on. */
#pragma once

#include <stdatomic.h>

#include "common/tls.h"

struct stream {
    int fd; /* start with -1 */
    struct tls *tls;
    int64_t timeout_ms; /* for each wait */
    const atomic_bool *cancelled;
    bool is_lost; /* a call has failed since the connection has ended, and not for a wait */
};

/* Fails if `key` is NULL, or the other daemon has another version. Close it even then. */
bool stream_dial(struct stream *stream, const char *address, const struct key *key,
                 enum tls_purpose purpose, struct error *error);
bool stream_send(struct stream *stream, const void *data, size_t size, struct error *error);
bool stream_receive(struct stream *stream, void *data, size_t size, struct error *error);
void stream_close(struct stream *stream);
