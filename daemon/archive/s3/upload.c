/*
 * 1. If the part is there already, and intact, that is all.
 * 2. Begin a multipart upload for each large file, after a marker that says which those are.
 * 3. Send all pieces side by side. Each is checked against our checksums first.
 * 4. Complete the uploads, and put the manifest. Only a part with a manifest counts.
 *
 * Two nodes that send the same part send the same bytes, so no write needs a condition.
 */
#include "daemon/archive/s3/upload.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/archive/s3/client.h"
#include "daemon/archive/s3/download.h"
#include "daemon/archive/s3/http.h"
#include "daemon/archive/s3/objects.h"
#include "daemon/archive/s3/pieces.h"
#include "daemon/archive/s3/xml.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/files/blocks.h"
#include "daemon/files/manifest.h"
#include "daemon/files/source.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/read.h"
#include "daemon/store/store.h"

struct multipart {
    size_t first_piece, piece_count;
    char *path;
    char *id; /* encoded; NULL unless it is under way */
};

struct receipt {
    struct multipart *multipart; /* NULL if the piece is a whole file */
    char *etag;
    struct s3_checksum crc;
};

struct upload {
    const struct s3_session *session;
    struct part_reader reader;
    char *checkpoint;
    struct pieces pieces;
    struct receipt *receipts; /* one for each piece */
    struct multipart *multiparts;
    size_t multipart_count;
};

struct feed {
    struct http_stream stream;
    struct part_reader reader; /* the upload's, with a descriptor of its own */
    const Pb__Entry *entry;
    const struct piece *piece;
    struct error error;
};

static bool abort_upload(const struct s3_session *session, const char *path, const char *id,
                         struct error *error)
{
    scoped_memory char *query = memory_format("uploadId=%s", id);
    scoped_reply reply;
    return s3_perform(session->client, session->task, &(struct s3_request){"DELETE", path, query},
                      &reply, error) ||
           reply.is_missing;
}

/* MinIO lists uploads only by their whole key. */
static bool abort_uploads_of(const struct s3_session *session, const char *path,
                             struct error *error)
{
    scoped_memory char *key = memory_format("%s%s", session->client->location.prefix, path);
    scoped_memory char *escaped = http_escape(key);
    scoped_memory char *query = memory_format("prefix=%s&uploads=", escaped);
    scoped_reply reply;
    bool aborted =
        s3_perform(session->client, session->task,
                   &(struct s3_request){"GET", NULL, query, .root = "ListMultipartUploadsResult"},
                   &reply, error);
    const char *found_key = "";
    const char *found_id = "";
    for (size_t i = 0; aborted && i < reply.xml.count; i++) {
        const struct xml_element *element = &reply.xml.elements[i];
        if (strcmp(element->name, "Key") == 0)
            found_key = element->text;
        if (strcmp(element->name, "UploadId") == 0)
            found_id = element->text;
        if (strcmp(element->name, "Upload") == 0 && strcmp(found_key, key) == 0) {
            scoped_memory char *id = http_escape(found_id);
            aborted = abort_upload(session, path, id, error);
        }
    }
    return aborted;
}

bool s3_abort_uploads(const struct s3_session *session, const char *checkpoint,
                      const Pb__Manifest *manifest, struct error *error)
{
    for (size_t i = 0; i < manifest->n_entries; i++) {
        if (!pieces_are_several(manifest->entries[i]))
            continue;
        scoped_memory char *path = s3_entry_path(checkpoint, manifest->part, manifest->entries[i]);
        if (!abort_uploads_of(session, path, error))
            return false;
    }
    return true;
}

static bool begin_multipart(void *context, size_t index, struct error *error)
{
    const struct upload *upload = context;
    const struct s3_session *session = upload->session;
    struct multipart *multipart = &upload->multiparts[index];
    scoped_reply reply = {0};
    if (!abort_uploads_of(session, multipart->path, error) ||
        !s3_perform(session->client, session->task,
                    &(struct s3_request){"POST", multipart->path,
                                         "uploads=", "x-amz-checksum-algorithm: CRC32",
                                         .root = "InitiateMultipartUploadResult"},
                    &reply, error))
        return false;
    const char *id = xml_find(&reply.xml, "UploadId");
    multipart->id = id ? http_escape(id) : NULL;
    return id || fail(error, ERROR_UNAVAILABLE, "the store gives an upload no id");
}

static bool read_bytes(struct http_stream *stream, uint64_t offset, void *buffer, size_t size)
{
    struct feed *feed = container_of(stream, struct feed, stream);
    stream->has_failed =
        !feed->reader.source.read(&feed->reader.source, feed->entry, feed->piece->offset + offset,
                                  buffer, size, &feed->error);
    return !stream->has_failed;
}

/* The CRC is of bytes that have matched our checksums, and the store compares it with what it gets.
 */
static bool check_piece(struct feed *feed, struct task *task, struct s3_checksum *crc)
{
    const struct piece *piece = feed->piece;
    scoped_memory uint8_t *buffer = memory_require(malloc(PART_CHUNK_BYTES));
    SCOPED(block_check_clear) struct block_check check = block_check_begin(feed->entry);
    uLong sum = 0;
    for (uint64_t done = 0; done < piece->bytes; done += PART_CHUNK_BYTES, task->progress++) {
        size_t size = part_chunk_at(feed->entry, piece->offset + done);
        if (!read_bytes(&feed->stream, done, buffer, size))
            return false;
        if (!block_check_add(&check, piece->offset + done, buffer, size)) {
            scoped_memory char *path = manifest_entry_path(feed->entry);
            return fail(&feed->error, ERROR_LOST, "%s/%s has the wrong checksum",
                        layout_part(task->part.number).text, path);
        }
        sum = crc32_z(sum, buffer, size);
    }
    *crc = s3_checksum_of((uint32_t)sum);
    return true;
}

static bool put_piece(const struct upload *upload, size_t index, struct feed *feed,
                      struct error *error)
{
    const struct s3_session *session = upload->session;
    struct receipt *receipt = &upload->receipts[index];
    const struct multipart *multipart = receipt->multipart;
    scoped_memory char *path = s3_entry_path(upload->checkpoint, upload->reader.part, feed->entry);
    scoped_memory char *header = memory_format("x-amz-checksum-crc32: %s", receipt->crc.base64);
    scoped_memory char *query =
        multipart ? memory_format("partNumber=%zu&uploadId=%s", index - multipart->first_piece + 1,
                                  multipart->id)
                  : NULL;
    scoped_reply reply;
    if (!s3_perform(session->client, session->task,
                    &(struct s3_request){"PUT", path, query, header,
                                         .body_bytes = feed->piece->bytes, .stream = &feed->stream},
                    &reply, error))
        return false;
    receipt->etag = multipart ? memory_copy_text(reply.http.etag) : NULL;
    return !strpbrk(reply.http.etag, "<&") ||
           fail(error, ERROR_UNAVAILABLE, "the store gives a malformed ETag");
}

static bool send_piece(void *context, size_t index, struct error *error)
{
    const struct upload *upload = context;
    const struct piece *piece = &upload->pieces.items[index];
    struct feed feed = {{.read = read_bytes},
                        upload->reader,
                        upload->reader.source.manifest->entries[piece->entry],
                        piece};
    bool sent = part_reader_open_entry(&feed.reader, feed.entry, &feed.error) &&
                check_piece(&feed, upload->session->task, &upload->receipts[index].crc) &&
                put_piece(upload, index, &feed, error);
    if (feed.error.code)
        *error = feed.error;
    scope_close(&feed.reader.fd);
    return sent;
}

static bool complete_multipart(void *context, size_t index, struct error *error)
{
    const struct upload *upload = context;
    struct multipart *multipart = &upload->multiparts[index];
    scoped_memory char *body = NULL;
    size_t size = 0;
    FILE *out = memory_require(open_memstream(&body, &size));
    fputs("<CompleteMultipartUpload xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">", out);
    for (size_t i = 0; i < multipart->piece_count; i++) {
        const struct receipt *receipt = &upload->receipts[multipart->first_piece + i];
        fprintf(out,
                "<Part><PartNumber>%zu</PartNumber><ETag>%s</ETag><ChecksumCRC32>%s</"
                "ChecksumCRC32></Part>",
                i + 1, receipt->etag, receipt->crc.base64);
    }
    fputs("</CompleteMultipartUpload>", out);
    fclose(out);
    scoped_memory char *query = memory_format("uploadId=%s", multipart->id);
    scoped_reply reply;
    if (!s3_perform(upload->session->client, upload->session->task,
                    &(struct s3_request){"POST", multipart->path, query, .body = body,
                                         .body_bytes = size,
                                         .root = "CompleteMultipartUploadResult"},
                    &reply, error))
        return false;
    free(multipart->id);
    multipart->id = NULL;
    return true;
}

static void plan(struct upload *upload)
{
    const Pb__Manifest *manifest = upload->reader.source.manifest;
    upload->pieces = pieces_of(manifest);
    upload->receipts = memory_zeroed(upload->pieces.count, sizeof *upload->receipts);
    size_t count = 0;
    for (size_t i = 0; i < manifest->n_entries; i++)
        count += pieces_are_several(manifest->entries[i]);
    upload->multiparts = memory_zeroed(count, sizeof *upload->multiparts);
    for (size_t i = 0; i < upload->pieces.count; i++) {
        const struct piece *piece = &upload->pieces.items[i];
        const Pb__Entry *entry = manifest->entries[piece->entry];
        if (!pieces_are_several(entry))
            continue;
        if (piece->offset == 0)
            upload->multiparts[upload->multipart_count++] = (struct multipart){
                i, .path = s3_entry_path(upload->checkpoint, manifest->part, entry)};
        upload->receipts[i].multipart = &upload->multiparts[upload->multipart_count - 1];
        upload->receipts[i].multipart->piece_count++;
    }
}

/* What cannot be aborted now is aborted by the next try, or with the checkpoint. */
static void clear(struct upload *upload)
{
    bool is_reachable = true;
    for (size_t i = 0; i < upload->multipart_count; i++) {
        struct multipart *multipart = &upload->multiparts[i];
        if (multipart->id && is_reachable)
            is_reachable =
                abort_upload(upload->session, multipart->path, multipart->id, &(struct error){0});
        free(multipart->id);
        free(multipart->path);
    }
    for (size_t i = 0; i < upload->pieces.count; i++)
        free(upload->receipts[i].etag);
    free(upload->multiparts);
    free(upload->receipts);
    free(upload->checkpoint);
    pieces_clear(&upload->pieces);
    part_reader_close(&upload->reader);
}

bool s3_upload(const struct s3_session *session, const struct store *store, struct error *error)
{
    struct task *task = session->task;
    SCOPED(clear)
    struct upload upload = {.session = session,
                            .checkpoint = s3_checkpoint_path(
                                &task->job, checkpoint_ref_of_copy(task->part.commit, true))};
    if (!part_reader_open(&upload.reader, store, task, error))
        return false;
    if (s3_verify(session, NULL, error))
        return true;
    if (error->code != ERROR_LOST)
        return false;
    plan(&upload);
    for (size_t i = 0; i < upload.pieces.count; i++)
        task->part.bytes += upload.pieces.items[i].bytes;
    struct blob sealed = upload.reader.source.sealed_manifest;
    scoped_memory char *manifest = s3_manifest_path(upload.checkpoint, task->part.number);
    scoped_memory char *marker = memory_format("%s" UPLOADING_SUFFIX, manifest);
    size_t count = upload.multipart_count;
    return (!count || s3_put(session, marker, sealed, error)) &&
           s3_for_each(session, count, begin_multipart, &upload, error) &&
           s3_for_each(session, upload.pieces.count, send_piece, &upload, error) &&
           s3_for_each(session, count, complete_multipart, &upload, error) &&
           (!count || s3_delete(session, marker, error)) &&
           s3_put(session, manifest, sealed, error);
}
