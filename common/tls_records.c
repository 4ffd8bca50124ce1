#include "common/tls_records.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define CALLER_LABEL "EXPERIMENTAL epochd caller records"
#define ANSWERER_LABEL "EXPERIMENTAL epochd answerer records"

enum {
    CIPHER_KEY_BYTES = 16,
    NONCE_BYTES = 12,
};

static bool change_key(SSL *ssl, struct tls_direction *direction, bool seals)
{
    const char *label = seals == (SSL_is_server(ssl) != 0) ? ANSWERER_LABEL : CALLER_LABEL;
    uint64_t generation = htobe64(direction->next_number / TLS_RECORDS_PER_KEY);
    uint8_t key[CIPHER_KEY_BYTES];
    if (!direction->cipher)
        direction->cipher = EVP_CIPHER_CTX_new();
    bool is_changed =
        direction->cipher &&
        SSL_export_keying_material(ssl, key, sizeof key, label, strlen(label),
                                   (const uint8_t *)&generation, sizeof generation, 1) == 1 &&
        EVP_CipherInit_ex(direction->cipher, EVP_aes_128_gcm(), NULL, key, NULL, seals);
    explicit_bzero(key, sizeof key);
    return is_changed;
}

/* Uses up a number, so that no nonce is ever used twice. */
static bool begin_record(SSL *ssl, struct tls_direction *direction, bool seals,
                         const uint8_t header[FRAME_HEADER_BYTES])
{
    if (direction->next_number % TLS_RECORDS_PER_KEY == 0 && !change_key(ssl, direction, seals))
        return false;
    uint64_t number = htobe64(direction->next_number++);
    uint8_t nonce[NONCE_BYTES] = {0};
    memcpy(nonce + sizeof nonce - sizeof number, &number, sizeof number);
    return EVP_CipherInit_ex(direction->cipher, NULL, NULL, NULL, nonce, seals) &&
           EVP_CipherUpdate(direction->cipher, NULL, &(int){0}, header, FRAME_HEADER_BYTES);
}

static void end_record(struct tls_direction *direction)
{
    free(direction->record);
    direction->record = NULL;
    direction->moved_bytes = 0;
}

/* For good: nothing that follows a bad record is read. */
static ssize_t break_off(struct tls_records *records)
{
    records->is_broken = true;
    ERR_clear_error();
    errno = ECONNRESET;
    return -1;
}

static ssize_t wait_or_break_off(struct tls_records *records, ssize_t count)
{
    return count < 0 && errno == EAGAIN ? -1 : break_off(records);
}

static bool seal(struct tls_records *records, const void *data, size_t size)
{
    struct tls_direction *out = &records->out;
    out->plain_bytes = size;
    out->record = malloc(FRAME_HEADER_BYTES + size + TLS_RECORD_TAG_BYTES);
    if (!out->record)
        return false;
    frame_put_length(out->record, (uint32_t)size);
    uint8_t *body = out->record + FRAME_HEADER_BYTES;
    return begin_record(records->ssl, out, true, out->record) &&
           EVP_CipherUpdate(out->cipher, body, &(int){0}, data, (int)size) &&
           EVP_CipherFinal_ex(out->cipher, body + size, &(int){0}) &&
           EVP_CIPHER_CTX_ctrl(out->cipher, EVP_CTRL_GCM_GET_TAG, TLS_RECORD_TAG_BYTES,
                               body + size) > 0;
}

ssize_t tls_records_send(struct tls_records *records, const void *data, size_t size)
{
    struct tls_direction *out = &records->out;
    if (records->is_broken ||
        (!out->record && !seal(records, data, size < TLS_RECORD_BYTES ? size : TLS_RECORD_BYTES)))
        return break_off(records);
    for (size_t end = FRAME_HEADER_BYTES + out->plain_bytes + TLS_RECORD_TAG_BYTES;
         out->moved_bytes < end;) {
        ssize_t count = send(records->fd, out->record + out->moved_bytes, end - out->moved_bytes,
                             MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count <= 0)
            return wait_or_break_off(records, count);
        out->moved_bytes += (size_t)count;
    }
    end_record(out);
    return (ssize_t)out->plain_bytes;
}

/* These two fail with errno set. */
static bool fill(struct tls_records *records, uint8_t *buffer, size_t size)
{
    struct tls_direction *in = &records->in;
    while (in->moved_bytes < size) {
        ssize_t count =
            recv(records->fd, buffer + in->moved_bytes, size - in->moved_bytes, MSG_DONTWAIT);
        if (count <= 0) {
            wait_or_break_off(records, count);
            return false;
        }
        in->moved_bytes += (size_t)count;
    }
    in->moved_bytes = 0;
    return true;
}

static bool receive_record(struct tls_records *records)
{
    struct tls_direction *in = &records->in;
    if (!in->record) {
        if (!fill(records, records->header, FRAME_HEADER_BYTES))
            return false;
        in->plain_bytes = frame_length(records->header);
        if (in->plain_bytes > 0 && in->plain_bytes <= TLS_RECORD_BYTES)
            in->record = malloc(in->plain_bytes + TLS_RECORD_TAG_BYTES);
        if (!in->record) {
            break_off(records);
            return false;
        }
    }
    return fill(records, in->record, in->plain_bytes + TLS_RECORD_TAG_BYTES);
}

static bool open_into(struct tls_records *records, uint8_t *plain)
{
    struct tls_direction *in = &records->in;
    uint8_t *tag = in->record + in->plain_bytes;
    return begin_record(records->ssl, in, false, records->header) &&
           EVP_CipherUpdate(in->cipher, plain, &(int){0}, in->record, (int)in->plain_bytes) &&
           EVP_CIPHER_CTX_ctrl(in->cipher, EVP_CTRL_GCM_SET_TAG, TLS_RECORD_TAG_BYTES, tag) > 0 &&
           EVP_CipherFinal_ex(in->cipher, tag, &(int){0}) > 0;
}

/* A record that fits is opened straight into `data`. Any other is opened in place, and dealt out.
 */
ssize_t tls_records_receive(struct tls_records *records, void *data, size_t size)
{
    struct tls_direction *in = &records->in;
    if (records->is_broken)
        return break_off(records);
    if (records->unread_bytes == 0) {
        if (!receive_record(records))
            return -1;
        bool fits = in->plain_bytes <= size;
        if (!open_into(records, fits ? data : in->record))
            return break_off(records);
        if (fits) {
            end_record(in);
            return (ssize_t)in->plain_bytes;
        }
        records->unread_bytes = in->plain_bytes;
    }
    size = size < records->unread_bytes ? size : records->unread_bytes;
    memcpy(data, in->record + in->plain_bytes - records->unread_bytes, size);
    records->unread_bytes -= size;
    if (records->unread_bytes == 0)
        end_record(in);
    return (ssize_t)size;
}

void tls_records_clear(struct tls_records *records)
{
    end_record(&records->out);
    end_record(&records->in);
    EVP_CIPHER_CTX_free(records->out.cipher);
    EVP_CIPHER_CTX_free(records->in.cipher);
}
