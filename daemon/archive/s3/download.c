#include "daemon/archive/s3/download.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/io.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/archive/s3/client.h"
#include "daemon/archive/s3/http.h"
#include "daemon/archive/s3/objects.h"
#include "daemon/archive/s3/pieces.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/files/manifest.h"
#include "daemon/files/source.h"
#include "daemon/io/throttle.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/receive.h"
#include "daemon/store/store.h"
#include "proto/protocol.h"

enum {
    WRITE_BYTES = 1024 * 1024,
    /* So that an error on the way is not taken for damage in the store. */
    READS_OF_A_BAD_PIECE = 2,
};

struct download {
    struct part_source source;
    const struct s3_session *session;
    struct throttle *throttle;
    char *checkpoint;
    struct pieces pieces;
    int top; /* where the files go, or -1 */
};

struct sink {
    struct http_stream stream;
    const struct download *download;
    const struct piece *piece;
    const char *name;
    struct block_check check;
    int fd;
    uint8_t *buffer;
    struct error error;
};

/* Gathers libcurl's small chunks into writes that O_DIRECT takes. */
static bool store_bytes(struct sink *sink, uint64_t offset, const uint8_t *data, size_t size)
{
    while (size > 0) {
        size_t filled = offset % WRITE_BYTES;
        size_t taken = size < WRITE_BYTES - filled ? size : WRITE_BYTES - filled;
        memcpy(sink->buffer + filled, data, taken);
        data += taken;
        size -= taken;
        offset += taken;
        filled += taken;
        if (filled < WRITE_BYTES && offset < sink->piece->bytes)
            continue;
        memset(sink->buffer + filled, 0, slot_align(filled) - filled);
        if (!io_write_all_at(sink->fd, sink->buffer, slot_align(filled),
                             sink->piece->offset + offset - filled))
            return fail_errno(&sink->error, "cannot write %s", sink->name);
    }
    return true;
}

static bool take_bytes(struct sink *sink, uint64_t offset, const void *data, size_t size)
{
    if (offset + size > sink->piece->bytes)
        return fail(&sink->error, ERROR_UNAVAILABLE,
                    "the store sends more of %s than was asked for", sink->name);
    if (!block_check_add(&sink->check, sink->piece->offset + offset, data, size))
        return fail(&sink->error, ERROR_LOST, "%s has the wrong checksum", sink->name);
    throttle_pass(sink->download->throttle, size, &sink->download->session->task->progress);
    return sink->fd < 0 || store_bytes(sink, offset, data, size);
}

static bool on_bytes(struct http_stream *stream, uint64_t offset, const void *data, size_t size)
{
    stream->has_failed = !take_bytes(container_of(stream, struct sink, stream), offset, data, size);
    return !stream->has_failed;
}

static bool read_range(struct sink *sink, const char *path, struct error *error)
{
    const struct piece *piece = sink->piece;
    const struct s3_session *session = sink->download->session;
    scoped_memory char *range = memory_format("Range: bytes=%" PRIu64 "-%" PRIu64, piece->offset,
                                              piece->offset + piece->bytes - 1);
    sink->stream.has_failed = false;
    scoped_reply reply;
    bool read = s3_perform(
        session->client, session->task,
        &(struct s3_request){"GET", path, .header = range, .stream = &sink->stream}, &reply, error);
    const char *total = strchr(reply.http.range, '/');
    uint64_t bytes;
    if (reply.is_missing)
        return fail(error, ERROR_LOST, "%s is missing", sink->name);
    if (reply.http.status == HTTP_BAD_RANGE ||
        (total && text_to_number(total + 1, UINT64_MAX, &bytes) &&
         bytes != sink->check.entry->bytes))
        return fail(error, ERROR_LOST, "%s does not have its %" PRIu64 " bytes", sink->name,
                    sink->check.entry->bytes);
    if (sink->stream.has_failed) {
        *error = sink->error;
        /* A server that ignores the range sends other bytes, and proves nothing. */
        if (!total && piece->offset)
            error_set(error, ERROR_UNAVAILABLE, "the store does not send %s in ranges", sink->name);
        return false;
    }
    return read &&
           (reply.http.streamed_bytes == piece->bytes ||
            fail(error, ERROR_UNAVAILABLE, "the store has sent too little of %s", sink->name));
}

static bool read_piece(void *context, size_t index, struct error *error)
{
    const struct download *download = context;
    const Pb__Manifest *manifest = download->source.manifest;
    const struct piece *piece = &download->pieces.items[index];
    const Pb__Entry *entry = manifest->entries[piece->entry];
    if (piece->bytes == 0)
        return true;
    scoped_memory char *inner = manifest_entry_path(entry);
    scoped_memory char *name = memory_format("%s/%s", layout_part(manifest->part).text, inner);
    scoped_fd fd = download->top < 0 ? -1 : part_open_to_fill(download->top, entry);
    if (download->top >= 0 && fd < 0)
        return fail_errno(error, "cannot write %s", name);
    scoped_memory char *path = s3_entry_path(download->checkpoint, manifest->part, entry);
    scoped_memory uint8_t *buffer =
        fd < 0 ? NULL : memory_require(aligned_alloc(SLOT_ALIGNMENT, WRITE_BYTES));
    struct sink sink = {{.write = on_bytes},      download, piece, name,
                        block_check_begin(entry), fd,       buffer};
    bool read = read_range(&sink, path, error);
    for (int reads = 1; !read && error->code == ERROR_LOST && reads < READS_OF_A_BAD_PIECE; reads++)
        read = read_range(&sink, path, error);
    block_check_clear(&sink.check);
    return read;
}

static bool fill(struct part_source *source, int top, struct error *error)
{
    struct download *download = container_of(source, struct download, source);
    download->top = top;
    return s3_for_each(download->session, download->pieces.count, read_piece, download, error);
}

/* Clear it even on failure. */
static bool begin(struct download *download, const struct s3_session *session, struct error *error)
{
    const struct task *task = session->task;
    *download = (struct download){.source.fill = fill,
                                  .session = session,
                                  .checkpoint = s3_checkpoint_path(
                                      &task->job, checkpoint_ref_of_copy(task->part.commit, true))};
    scoped_memory char *path = s3_manifest_path(download->checkpoint, task->part.number);
    if (!s3_get(session, path, PART_MANIFEST_BYTES, &download->source.sealed_manifest, error))
        return false;
    if (!download->source.sealed_manifest.data)
        return fail(error, ERROR_LOST, "%s is missing", layout_manifest(task->part.number).text);
    if (!part_source_unseal(&download->source, task, error))
        return false;
    download->pieces = pieces_of(download->source.manifest);
    return true;
}

static void clear(struct download *download)
{
    part_source_clear(&download->source);
    pieces_clear(&download->pieces);
    free(download->checkpoint);
}

bool s3_download(const struct s3_session *session, const struct store *store, struct error *error)
{
    SCOPED(clear) struct download download;
    return begin(&download, session, error) &&
           part_receive(store, session->task, &download.source, error);
}

bool s3_verify(const struct s3_session *session, struct throttle *throttle, struct error *error)
{
    SCOPED(clear) struct download download;
    if (!begin(&download, session, error))
        return false;
    download.throttle = throttle;
    return fill(&download.source, -1, error);
}
