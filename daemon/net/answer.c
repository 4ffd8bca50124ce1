/* Only the fetching side checks checksums, so what is checked is what gets stored. */
#include "daemon/net/answer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/files/manifest.h"
#include "daemon/files/range.h"
#include "daemon/io/log.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/net/transfer_frames.h"
#include "daemon/store/held_part.h"
#include "proto/protocol.h"

struct answer {
    Pb__Fetch *fetch;
    struct task task; /* only names the part */
    struct held_part part;
    size_t range, done;  /* where the next piece is */
    struct blob message; /* a PartHead or an Error, in place of any more pieces */
    bool is_sent;

    /* The frame under way. */
    bool has_frame;
    uint8_t header[FRAME_HEADER_BYTES];
    size_t body_bytes, sent_bytes;
};

static void begin_frame(struct answer *answer, size_t body_bytes, uint32_t flags)
{
    frame_put_length(answer->header, (uint32_t)body_bytes | flags);
    answer->has_frame = true;
    answer->body_bytes = body_bytes;
    answer->sent_bytes = 0;
}

static void refuse(struct answer *answer, const struct error *error)
{
    answer->message = message_pack(WIRE_ERROR(error));
    begin_frame(answer, answer->message.size, FAILURE_BIT);
}

static bool is_valid_range(const Pb__FileRange *range)
{
    return range->bytes > 0 && range->bytes <= BLOCK_BYTES && range->offset <= range->file->bytes &&
           range->bytes <= range->file->bytes - range->offset &&
           (range->n_guess == 0 || range->n_guess == guessed_piece_count(range->bytes));
}

static bool check_fetch(const Pb__Fetch *fetch, const struct store *store, struct error *error)
{
    if (!fetch || fetch->holder != store->node)
        return fail(error, ERROR_UNAVAILABLE, "another node has its address now");
    bool is_valid = fetch->n_ranges <= RANGES_PER_BATCH;
    for (size_t i = 0; is_valid && i < fetch->n_ranges; i++)
        is_valid = is_valid_range(fetch->ranges[i]);
    return is_valid || fail(error, ERROR_UNAVAILABLE, "it was asked for ranges that cannot be");
}

static bool read_contents(struct held_part *part, const Pb__Manifest *manifest, uint8_t *contents,
                          struct error *error)
{
    for (size_t i = 0; i < manifest->n_entries; i++) {
        const Pb__Entry *file = manifest->entries[i];
        if (file->bytes == 0)
            continue;
        const uint8_t *bytes = held_part_borrow(part, file, 0, file->bytes, error);
        if (!bytes)
            return false;
        contents = mempcpy(contents, bytes, file->bytes);
        held_part_return(part);
    }
    return true;
}

static void begin_head(struct answer *answer, struct throttle *throttle)
{
    struct error error;
    SCOPED(part_source_clear) struct part_source source = {0};
    if (!held_part_read_manifest(&answer->part, &source, &error)) {
        refuse(answer, &error);
        return;
    }
    uint64_t bytes = manifest_bytes(source.manifest);
    size_t size = bytes <= SMALL_PART_BYTES ? bytes : 0;
    scoped_memory uint8_t *contents = memory_zeroed(size, 1);
    if (size && !read_contents(&answer->part, source.manifest, contents, &error)) {
        refuse(answer, &error);
        return;
    }
    struct blob sealed = source.sealed_manifest;
    answer->message = message_pack(&(Pb__PartHead)MESSAGE(
        part_head, .sealed_manifest = {sealed.size, sealed.data}, .contents = {size, contents}));
    begin_frame(answer, answer->message.size, 0);
    throttle_pass(throttle, size, &answer->task.progress);
    log_write(LOG_DEBUG, "sending %s of checkpoint %" PRIu64, layout_part(answer->fetch->part).text,
              answer->fetch->commit->checkpoint->id);
}

struct answer *answer_new(const struct store *store, struct blob request)
{
    struct answer *answer = memory_new(struct answer);
    const Pb__Fetch *fetch = answer->fetch = pb__fetch__unpack(NULL, request.size, request.data);
    struct error error;
    if (!check_fetch(fetch, store, &error)) {
        refuse(answer, &error);
        return answer;
    }
    job_init(&answer->task.job, fetch->uid, fetch->job);
    answer->task.part.commit = fetch->commit;
    answer->task.part.number = fetch->part;
    answer->part = (struct held_part){store, &answer->task};
    return answer;
}

static size_t next_piece_bytes(const struct answer *answer)
{
    const Pb__FileRange *range = answer->fetch->ranges[answer->range];
    return piece_bytes(range->bytes, answer->done, range->n_guess > 0);
}

static const uint8_t *borrow_piece(struct answer *answer, struct error *error)
{
    const Pb__FileRange *range = answer->fetch->ranges[answer->range];
    return held_part_borrow(&answer->part, range->file, range->offset + answer->done,
                            next_piece_bytes(answer), error);
}

static void begin_piece(struct answer *answer, struct throttle *throttle)
{
    const Pb__FileRange *range = answer->fetch->ranges[answer->range];
    size_t size = next_piece_bytes(answer);
    struct error error;
    const uint8_t *piece = borrow_piece(answer, &error);
    if (!piece) {
        refuse(answer, &error);
        return;
    }
    bool is_guessed = range->n_guess > 0 &&
                      range->guess[answer->done / GUESSED_PIECE_BYTES] == piece_hash(piece, size);
    held_part_return(&answer->part);
    begin_frame(answer, is_guessed ? 0 : size, 0);
    throttle_pass(throttle, answer->body_bytes, &answer->task.progress);
}

static bool send_rest(struct answer *answer, struct tls *tls, const uint8_t *body)
{
    for (size_t end = FRAME_HEADER_BYTES + answer->body_bytes; answer->sent_bytes < end;) {
        size_t at = answer->sent_bytes;
        ssize_t count = at < FRAME_HEADER_BYTES
                            ? tls_send(tls, answer->header + at, FRAME_HEADER_BYTES - at)
                            : tls_send(tls, body + (at - FRAME_HEADER_BYTES), end - at);
        if (count < 0)
            return false;
        answer->sent_bytes += (size_t)count;
    }
    answer->has_frame = false;
    return true;
}

/* Straight from the slot, if it is there. It is too late for an error, once the frame has begun. */
static bool send_piece(struct answer *answer, struct tls *tls)
{
    const uint8_t *piece = borrow_piece(answer, &(struct error){0});
    errno = EIO;
    bool is_sent = piece && send_rest(answer, tls, piece);
    held_part_return(&answer->part);
    if (!is_sent)
        return false;
    answer->done += next_piece_bytes(answer);
    if (answer->done == answer->fetch->ranges[answer->range]->bytes) {
        answer->done = 0;
        answer->is_sent = ++answer->range == answer->fetch->n_ranges;
    }
    return true;
}

bool answer_send_frame(struct answer *answer, struct tls *tls, struct throttle *throttle)
{
    if (!answer->has_frame && answer->fetch->n_ranges == 0)
        begin_head(answer, throttle);
    else if (!answer->has_frame)
        begin_piece(answer, throttle);
    if (!answer->message.data)
        return send_piece(answer, tls);
    answer->is_sent = send_rest(answer, tls, answer->message.data);
    return answer->is_sent;
}

bool answer_is_sent(const struct answer *answer)
{
    return answer->is_sent;
}

void answer_free(struct answer *answer)
{
    if (!answer)
        return;
    held_part_close(&answer->part);
    free(answer->message.data);
    message_free(answer->fetch);
    free(answer);
}
