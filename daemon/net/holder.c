/*
 * Each request borrows a kept connection, or dials. A kept one may have ended unnoticed, as when
 * the holder has restarted. So if it is lost, the request is made once more on a new one.
 */
#include "daemon/net/holder.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "common/scope.h"
#include "common/tls.h"
#include "daemon/files/manifest.h"
#include "daemon/net/stream.h"
#include "daemon/net/transfer_frames.h"
#include "proto/limits.h"
#include "proto/protocol.h"

/* Its answer goes into the ranges, or if it has none, into `head`. */
struct request {
    struct blob frame;
    const struct range *ranges;
    size_t count;
    struct blob *head;
};

static bool receive_body(struct stream *stream, size_t size, size_t most, struct blob *body,
                         struct error *error)
{
    if (size > most)
        return fail(error, ERROR_UNAVAILABLE, "a frame of %zu bytes is too large", size);
    free(body->data);
    *body = (struct blob){memory_zeroed(size, 1), size};
    return stream_receive(stream, body->data, size, error);
}

/* Fails with the other side's own error if that is what comes. */
static bool receive_length(struct stream *stream, size_t *size, struct error *error)
{
    uint8_t header[FRAME_HEADER_BYTES];
    if (!stream_receive(stream, header, sizeof header, error))
        return false;
    *size = frame_length(header) & ~FAILURE_BIT;
    if (!(frame_length(header) & FAILURE_BIT))
        return true;
    struct blob body = {0};
    if (receive_body(stream, *size, LIMIT_FRAME_BYTES, &body, error)) {
        Pb__Error *failure = pb__error__unpack(NULL, body.size, body.data);
        error_set_received(error, failure ? failure->code : 0,
                           failure ? failure->text : "nonsense");
        message_free(failure);
    }
    free(body.data);
    return false;
}

static bool receive_range(struct holder *holder, struct stream *stream, const struct range *range,
                          struct error *error)
{
    for (size_t done = 0, size; done < range->size; done += size, holder->task->progress++) {
        size = piece_bytes(range->size, done, range->has_guess);
        size_t announced;
        if (!receive_length(stream, &announced, error))
            return false;
        if (announced != size && !(announced == 0 && range->has_guess))
            return fail(error, ERROR_UNAVAILABLE, "a piece has the wrong size");
        if (!stream_receive(stream, range->buffer + done, announced, error))
            return false;
        holder->received_bytes += announced;
    }
    return true;
}

static bool receive_head(struct stream *stream, struct blob *head, struct error *error)
{
    size_t size;
    return receive_length(stream, &size, error) &&
           receive_body(stream, size, PART_MANIFEST_BYTES + SMALL_PART_BYTES, head, error);
}

static bool exchange(struct holder *holder, struct stream *stream, const struct request *request,
                     struct error *error)
{
    bool is_answered = stream_send(stream, request->frame.data, request->frame.size, error) &&
                       (!request->head || receive_head(stream, request->head, error));
    for (size_t i = 0; is_answered && i < request->count; i++)
        is_answered = receive_range(holder, stream, &request->ranges[i], error);
    if (is_answered)
        kept_streams_keep(holder->streams, holder->task->part.address, stream);
    return is_answered;
}

static bool dial_holder(const struct holder *holder, struct stream *stream, struct error *error)
{
    stream->timeout_ms = holder->failure_timeout_ms;
    if (!stream_dial(stream, holder->task->part.address, holder->key, TLS_TRANSFER, error))
        return false;
    stream->timeout_ms *= TIMEOUTS_PER_WAIT;
    tls_prepare_for_bulk(stream->tls);
    /* A firewall may forget an idle connection. The next request then goes unacknowledged. */
    setsockopt(stream->fd, IPPROTO_TCP, TCP_USER_TIMEOUT,
               &(unsigned){(unsigned)holder->failure_timeout_ms}, sizeof(unsigned));
    return true;
}

static bool send_request(struct holder *holder, const struct request *request, struct error *error)
{
    struct task *task = holder->task;
    if (task->cancelled)
        return fail(error, ERROR_UNAVAILABLE, "the copy was cancelled");
    SCOPED(stream_close)
    struct stream stream = {.fd = -1,
                            .timeout_ms = TIMEOUTS_PER_WAIT * holder->failure_timeout_ms,
                            .cancelled = &task->cancelled};
    if (kept_streams_take(holder->streams, task->part.address, &stream)) {
        if (exchange(holder, &stream, request, error))
            return true;
        if (!stream.is_lost)
            return false;
        stream_close(&stream);
        kept_streams_close_all_to(holder->streams, task->part.address);
    }
    return dial_holder(holder, &stream, error) && exchange(holder, &stream, request, error);
}

static bool ask(struct holder *holder, struct request request, Pb__FileRange **ranges,
                struct error *error)
{
    struct task *task = holder->task;
    Pb__CommitRecord commit = *task->part.commit;
    commit.n_holdings = 0;
    Pb__Fetch fetch = MESSAGE(fetch, .holder = task->part.holder, .uid = task->job.uid,
                              .job = task->job.name, .commit = &commit, .part = task->part.number,
                              .n_ranges = request.count, .ranges = ranges);
    size_t size = pb__fetch__get_packed_size(&fetch);
    scoped_memory uint8_t *frame = memory_zeroed(FRAME_HEADER_BYTES + size, 1);
    frame_put_length(frame, (uint32_t)size);
    pb__fetch__pack(&fetch, frame + FRAME_HEADER_BYTES);
    request.frame = (struct blob){frame, FRAME_HEADER_BYTES + size};
    return send_request(holder, &request, error);
}

Pb__PartHead *holder_get_head(struct holder *holder, struct error *error)
{
    struct blob frame = {0};
    bool is_answered = ask(holder, (struct request){.head = &frame}, NULL, error);
    Pb__PartHead *head = is_answered ? pb__part_head__unpack(NULL, frame.size, frame.data) : NULL;
    free(frame.data);
    if (head)
        holder->received_bytes += head->contents.len;
    else if (is_answered)
        error_set(error, ERROR_UNAVAILABLE, "its answer is malformed");
    return head;
}

static Pb__FileRange *describe(const Pb__Manifest *manifest, const struct range *range)
{
    Pb__Entry file = *manifest->entries[range->file];
    file.checksum.len = 0;
    uint64_t guess[BLOCK_BYTES / GUESSED_PIECE_BYTES];
    size_t count = range->has_guess ? guessed_piece_count(range->size) : 0;
    for (size_t i = 0, done = 0; i < count; i++, done += GUESSED_PIECE_BYTES)
        guess[i] = piece_hash(range->buffer + done, piece_bytes(range->size, done, true));
    return message_copy(&(Pb__FileRange)MESSAGE(file_range, .file = &file, .offset = range->offset,
                                                .bytes = (uint32_t)range->size, .n_guess = count,
                                                .guess = guess));
}

bool holder_get_ranges(struct holder *holder, const Pb__Manifest *manifest,
                       const struct range *ranges, size_t count, struct error *error)
{
    Pb__FileRange **described = memory_zeroed(count, sizeof(Pb__FileRange *));
    for (size_t i = 0; i < count; i++)
        described[i] = describe(manifest, &ranges[i]);
    bool is_answered =
        ask(holder, (struct request){.ranges = ranges, .count = count}, described, error);
    messages_free(described, count);
    return is_answered;
}
