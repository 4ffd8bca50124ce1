/*
 * The fetching side sends a Fetch. The holder sends the sealed manifest, and then each file in
 * chunks, all as frames. A frame whose length has FAILURE_BIT set holds an Error instead, and is
 * the last. Only the fetching side checks checksums, so what is checked is what gets stored.
 */
#include "daemon/net/transfer.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <syslog.h>

#include "common/error.h"
#include "common/key.h"
#include "common/scope.h"
#include "common/tls.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/files/blocks.h"
#include "daemon/files/manifest.h"
#include "daemon/files/source.h"
#include "daemon/io/log.h"
#include "daemon/io/pool.h"
#include "daemon/io/throttle.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/net/stream.h"
#include "daemon/store/read.h"
#include "daemon/store/receive.h"
#include "daemon/store/shared_snapshots.h"
#include "daemon/store/store.h"
#include "proto/limits.h"
#include "proto/protocol.h"

#define FAILURE_BIT (UINT32_C(1) << 31)
#define scoped_stream SCOPED(stream_close) struct stream

enum {
    SENDING_THREADS = 64,
    /* In failure time-outs. A dead node is noticed sooner, by its link; this is for a busy disk. */
    TIMEOUTS_PER_WAIT = 12,
};

struct transfers {
    const struct store *store;
    const struct key *key;
    int64_t timeout_ms;
    struct pool *pool;
    struct throttle throttle;
    atomic_bool closing;
};

static bool send_frame(struct stream *stream, struct blob body, uint32_t flags, struct error *error)
{
    uint8_t header[FRAME_HEADER_BYTES];
    frame_put_length(header, (uint32_t)body.size | flags);
    return stream_send(stream, header, sizeof header, error) &&
           stream_send(stream, body.data, body.size, error);
}

static bool send_message(struct stream *stream, const void *message, uint32_t flags,
                         struct error *error)
{
    struct blob body = message_pack(message);
    bool sent = send_frame(stream, body, flags, error);
    free(body.data);
    return sent;
}

static bool receive_body(struct stream *stream, size_t size, size_t most, struct blob *body,
                         struct error *error)
{
    if (size > most)
        return fail(error, ERROR_UNAVAILABLE, "a frame of %zu bytes is too large", size);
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

/* The caller frees the body, even on failure. */
static bool receive_frame(struct stream *stream, size_t most, struct blob *body,
                          struct error *error)
{
    size_t size;
    return receive_length(stream, &size, error) && receive_body(stream, size, most, body, error);
}

static bool send_file(struct throttle *throttle, struct stream *stream, struct part_source *source,
                      const Pb__Entry *entry, uint8_t *buffer, struct error *error)
{
    atomic_uint_fast64_t unwatched = 0;
    for (uint64_t offset = 0; offset < entry->bytes; offset += PART_CHUNK_BYTES) {
        size_t size = part_chunk_at(entry, offset);
        frame_put_length(buffer, (uint32_t)size);
        throttle_pass(throttle, size, &unwatched);
        if (*stream->cancelled)
            return fail(error, ERROR_UNAVAILABLE, "its epochd is stopping");
        if (!source->read(source, entry, offset, buffer + FRAME_HEADER_BYTES, size, error) ||
            !stream_send(stream, buffer, FRAME_HEADER_BYTES + size, error))
            return false;
    }
    return true;
}

static bool send_source(struct transfers *transfers, struct stream *stream,
                        struct part_source *source, struct error *error)
{
    scoped_memory uint8_t *buffer = memory_zeroed(FRAME_HEADER_BYTES + PART_CHUNK_BYTES, 1);
    bool sent = send_frame(stream, source->sealed_manifest, 0, error);
    for (size_t i = 0; sent && i < source->manifest->n_entries; i++)
        sent = send_file(&transfers->throttle, stream, source, source->manifest->entries[i], buffer,
                         error);
    return sent;
}

static bool send_from_memory_or_disk(struct transfers *transfers, struct stream *stream,
                                     const struct task *task, struct error *error)
{
    struct snapshot_reader snapshot;
    if (snapshot_reader_open(&snapshot, transfers->store->snapshots, task)) {
        bool sent = send_source(transfers, stream, &snapshot.source, error);
        part_source_clear(&snapshot.source);
        return sent;
    }
    scoped_reader reader;
    return part_reader_open(&reader, transfers->store, task, error) &&
           send_source(transfers, stream, &reader.source, error);
}

static bool send_part(struct transfers *transfers, struct stream *stream, const Pb__Fetch *fetch,
                      struct error *error)
{
    if (!fetch || fetch->holder != transfers->store->node)
        return fail(error, ERROR_UNAVAILABLE, "another node has its address now");
    struct task task = {.part = {.commit = fetch->commit, .number = fetch->part}};
    job_init(&task.job, fetch->uid, fetch->job);
    bool sent = send_from_memory_or_disk(transfers, stream, &task, error);
    if (sent)
        log_write(LOG_DEBUG, "sent %s of checkpoint %" PRIu64, layout_part(fetch->part).text,
                  fetch->commit->checkpoint->id);
    return sent;
}

static void serve(void *context, void *stream)
{
    struct transfers *transfers = context;
    struct error error;
    struct blob body = {0};
    if (receive_frame(stream, LIMIT_PEER_FRAME_BYTES, &body, &error)) {
        Pb__Fetch *fetch = pb__fetch__unpack(NULL, body.size, body.data);
        if (!send_part(transfers, stream, fetch, &error))
            send_message(stream, WIRE_ERROR(&error), FAILURE_BIT, &(struct error){0});
        message_free(fetch);
    }
    free(body.data);
    stream_close(stream);
}

static void served(void *context, void *stream)
{
    (void)context;
    free(stream);
}

void transfers_serve(struct transfers *transfers, int fd, struct tls *tls)
{
    tls_prepare_for_bulk(tls, true);
    struct stream stream = {fd, tls, TIMEOUTS_PER_WAIT * transfers->timeout_ms,
                            &transfers->closing};
    pool_submit(transfers->pool, memory_copy(&stream, sizeof stream));
}

struct remote_part {
    struct part_source source;
    struct stream *stream;
};

static bool receive_chunk(struct part_source *source, const Pb__Entry *entry, uint64_t offset,
                          void *buffer, size_t size, struct error *error)
{
    (void)entry;
    (void)offset;
    struct stream *stream = container_of(source, struct remote_part, source)->stream;
    size_t announced;
    return receive_length(stream, &announced, error) &&
           (announced == size || fail(error, ERROR_UNAVAILABLE, "a chunk has the wrong size")) &&
           stream_receive(stream, buffer, size, error);
}

static bool fetch(const struct transfers *transfers, struct task *task, struct error *error)
{
    scoped_stream stream = {-1, NULL, transfers->timeout_ms, &task->cancelled};
    if (!stream_dial(&stream, task->part.address, transfers->key, TLS_TRANSFER, error))
        return false;
    stream.timeout_ms *= TIMEOUTS_PER_WAIT;
    tls_prepare_for_bulk(stream.tls, false);
    Pb__CommitRecord commit = *task->part.commit;
    commit.n_holdings = 0;
    Pb__Fetch request =
        MESSAGE(fetch, .holder = task->part.holder, .uid = task->job.uid, .job = task->job.name,
                .commit = &commit, .part = task->part.number);
    struct remote_part remote = {.source.read = receive_chunk, .stream = &stream};
    bool stored =
        send_message(&stream, &request, 0, error) &&
        receive_frame(&stream, PART_MANIFEST_BYTES, &remote.source.sealed_manifest, error) &&
        part_source_unseal(&remote.source, task, error) &&
        part_receive(transfers->store, task, &remote.source, error);
    part_source_clear(&remote.source);
    return stored;
}

void transfers_fetch(const struct transfers *transfers, struct task *task)
{
    if (fetch(transfers, task, &task->error))
        task->error.code = ERROR_NONE;
}

struct transfers *transfers_new(uv_loop_t *loop, const struct store *store, const struct key *key,
                                int64_t timeout_ms)
{
    struct transfers *transfers = memory_new(struct transfers);
    transfers->store = store;
    transfers->key = key;
    transfers->timeout_ms = timeout_ms;
    transfers->pool = pool_open(loop, "epochd-send", SENDING_THREADS, serve, served, transfers);
    pool_lower_priority(transfers->pool);
    return transfers;
}

void transfers_set_bandwidth(struct transfers *transfers, uint64_t bandwidth)
{
    throttle_set(&transfers->throttle, bandwidth);
}

void transfers_free(struct transfers *transfers)
{
    transfers->closing = true;
    pool_close(transfers->pool);
    free(transfers);
}
