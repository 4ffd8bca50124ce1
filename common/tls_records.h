/*
 * Large records, for a connection whose TLS handshake is done. OpenSSL's own hold 16 KiB, and are
 * copied once more at each end, which together adds about a third to the CPU time of a copy.
 *
 * A record is its length in four big-endian bytes, that many bytes under AES-128-GCM, and the tag,
 * which covers the length too. As in TLS, the nonce is the record's number. Each direction has its
 * own keys, which come from the TLS exporter (RFC 8446, 7.5).
 */
#pragma once

#include <openssl/types.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "proto/protocol.h"

enum {
    TLS_RECORD_BYTES = 256 * 1024,
    TLS_RECORD_TAG_BYTES = 16,
    /* At most 256 MiB. One key is good for 360 GiB (RFC 8446, 5.5). */
    TLS_RECORDS_PER_KEY = 1024,
};

struct tls_direction {
    EVP_CIPHER_CTX *cipher;
    uint64_t next_number;
    uint8_t *record; /* only while one is under way, so that an idle connection is small */
    size_t plain_bytes;
    size_t moved_bytes; /* through the socket */
};

/* Set the first two, which it borrows, and leave the rest zero. */
struct tls_records {
    SSL *ssl;
    int fd;

    struct tls_direction out, in;
    uint8_t header[FRAME_HEADER_BYTES]; /* of the record that is coming in */
    size_t unread_bytes;                /* at its end, once it is opened */
    bool is_broken;
};

/* As tls_send() and tls_receive(). After a failure of the latter, `data` may hold forged bytes. */
ssize_t tls_records_send(struct tls_records *records, const void *data, size_t size);
ssize_t tls_records_receive(struct tls_records *records, void *data, size_t size);
void tls_records_clear(struct tls_records *records);
