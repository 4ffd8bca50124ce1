/*
 * 1. Get the manifest. A small part comes with it; for any other, look for an older copy here.
 * 2. Each of a few threads takes the next batch of blocks, and reads what the older copy has.
 * 3. It asks the holder for the blocks that do not match the manifest, and gets the pieces of them
 *    that differ. Each request has a connection to itself.
 * 4. It checks each block against the manifest, and writes it.
 *
 * What can fail:
 * - The older copy is damaged, or goes meanwhile: more pieces are sent.
 * - A block that was pieced together does not match: it is sent whole.
 * - One that was sent whole does not match: the holder's copy is damaged, and the error is Lost.
 */
#include "daemon/net/download.h"

#include <pthread.h>
#include <string.h>

#include "common/checksum.h"
#include "common/parallel.h"
#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/files/blocks.h"
#include "daemon/files/manifest.h"
#include "daemon/files/range.h"
#include "daemon/files/source.h"
#include "daemon/store/older_copy.h"
#include "daemon/store/receive.h"
#include "proto/protocol.h"

enum {
    /* For one part. One core cannot decrypt as fast as a good network delivers. */
    MOST_STREAMS = 8,
    /* One receives while the other writes. */
    FEWEST_STREAMS = 2,
    /* Divided by the parts under way, which bounds the memory of their buffers. */
    SHARED_STREAMS = 16,
    /* Less is not worth another thread and another handshake. */
    BYTES_PER_STREAM = 2 * BLOCK_BYTES,
};

struct download {
    struct part_source source;
    struct holder *holder;
    const struct store *store;
    atomic_uint *under_way;
    const uint8_t *unread;    /* of a small part's contents */
    struct older_copy *older; /* or NULL */
    int top;
    size_t buffer_bytes;

    pthread_mutex_t mutex; /* guards the rest */
    size_t next_file;
    uint64_t next_offset;
    struct error error;
};

/* Blocks that share one buffer: a whole one, or those of several small files. */
struct batch {
    struct range blocks[RANGES_PER_BATCH];
    size_t count;
};

static const Pb__Entry *file_of(const struct download *download, const struct range *block)
{
    return download->source.manifest->entries[block->file];
}

static bool take_batch(struct download *download, uint8_t *buffer, struct batch *batch)
{
    const Pb__Manifest *manifest = download->source.manifest;
    size_t used = 0;
    batch->count = 0;
    pthread_mutex_lock(&download->mutex);
    while (!download->error.code && download->next_file < manifest->n_entries &&
           batch->count < RANGES_PER_BATCH) {
        const Pb__Entry *entry = manifest->entries[download->next_file];
        uint64_t left = entry->directory ? 0 : entry->bytes - download->next_offset;
        size_t size = left < BLOCK_BYTES ? left : BLOCK_BYTES;
        if (size == 0) {
            download->next_file++;
            download->next_offset = 0;
            continue;
        }
        if (used + size > download->buffer_bytes)
            break;
        batch->blocks[batch->count++] =
            (struct range){download->next_file, download->next_offset, size, buffer + used};
        download->next_offset += size;
        used += slot_align(size);
    }
    pthread_mutex_unlock(&download->mutex);
    return batch->count > 0;
}

static bool get_ranges(void *context, const struct range *ranges, size_t count, struct error *error)
{
    const struct download *download = context;
    return holder_get_ranges(download->holder, download->source.manifest, ranges, count, error);
}

static bool matches(const struct download *download, const struct range *block)
{
    checksum sum = checksum_of(block->buffer, block->size);
    const uint8_t *sums = file_of(download, block)->checksum.data;
    return memcmp(&sum, sums + block->offset / BLOCK_BYTES * sizeof sum, sizeof sum) == 0;
}

static bool check_or_get_whole(struct download *download, struct range block, struct error *error)
{
    if (matches(download, &block))
        return true;
    if (!block.has_guess)
        return blocks_fail_check(download->holder->task, file_of(download, &block), error);
    block.has_guess = false;
    return get_ranges(download, &block, 1, error) && check_or_get_whole(download, block, error);
}

static bool get_batch(struct download *download, const struct batch *batch, struct error *error)
{
    struct batch missing = {.count = 0};
    for (size_t i = 0; i < batch->count; i++) {
        struct range block = batch->blocks[i];
        block.has_guess = download->older && older_copy_guess(download->older, &block);
        if (!block.has_guess || !matches(download, &block))
            missing.blocks[missing.count++] = block;
    }
    bool is_whole =
        missing.count == 0 || get_ranges(download, missing.blocks, missing.count, error);
    for (size_t i = 0; is_whole && i < missing.count; i++)
        is_whole = check_or_get_whole(download, missing.blocks[i], error);
    return is_whole;
}

static bool write_batch(const struct download *download, const struct batch *batch,
                        struct error *error)
{
    struct task *task = download->holder->task;
    bool is_written = !task->cancelled || fail(error, ERROR_UNAVAILABLE, "the copy was cancelled");
    task->disk_calls++;
    for (size_t i = 0; is_written && i < batch->count; i++, task->progress++) {
        const struct range *block = &batch->blocks[i];
        is_written = part_fill_range(download->top, file_of(download, block), block, error);
    }
    task->disk_calls--;
    return is_written;
}

static void *run_stream(void *argument)
{
    struct download *download = argument;
    scoped_memory uint8_t *buffer = blocks_allocate_buffer(download->buffer_bytes);
    struct error error;
    for (struct batch batch; take_batch(download, buffer, &batch);) {
        if (get_batch(download, &batch, &error) && write_batch(download, &batch, &error))
            continue;
        pthread_mutex_lock(&download->mutex);
        if (!download->error.code)
            download->error = error;
        pthread_mutex_unlock(&download->mutex);
    }
    return NULL;
}

static unsigned count_streams(uint64_t bytes, unsigned parts_under_way)
{
    unsigned share = SHARED_STREAMS / parts_under_way;
    share = share < FEWEST_STREAMS ? FEWEST_STREAMS : share;
    share = share > MOST_STREAMS ? MOST_STREAMS : share;
    uint64_t useful = 1 + bytes / BYTES_PER_STREAM;
    return useful < share ? (unsigned)useful : share;
}

static bool run_streams(struct download *download, struct error *error)
{
    const Pb__Manifest *manifest = download->source.manifest;
    uint64_t bytes = 0;
    for (size_t i = 0; i < manifest->n_entries; i++)
        bytes += slot_align(manifest->entries[i]->bytes);
    download->buffer_bytes = bytes < BLOCK_BYTES ? bytes : BLOCK_BYTES;
    parallel_run(count_streams(bytes, ++*download->under_way), run_stream, download);
    --*download->under_way;
    *error = download->error;
    return !error->code;
}

static bool fill(struct part_source *source, int top, struct error *error)
{
    struct download *download = container_of(source, struct download, source);
    download->top = top;
    download->older = older_copy_open(download->store, download->holder->task, source->manifest);
    bool is_filled =
        (!download->older || older_copy_align(download->older, get_ranges, download, error)) &&
        run_streams(download, error);
    older_copy_close(download->older);
    return is_filled;
}

static bool read_contents(struct part_source *source, const Pb__Entry *entry, uint64_t offset,
                          void *buffer, size_t size, struct error *error)
{
    (void)entry, (void)offset, (void)error;
    struct download *download = container_of(source, struct download, source);
    memcpy(buffer, download->unread, size);
    download->unread += size;
    return true;
}

bool download_part(const struct store *store, struct holder *holder, atomic_uint *under_way,
                   struct error *error)
{
    Pb__PartHead *head = holder_get_head(holder, error);
    if (!head)
        return false;
    struct download download = {
        .source.sealed_manifest = {head->sealed_manifest.data, head->sealed_manifest.len},
        .holder = holder,
        .store = store,
        .under_way = under_way,
        .unread = head->contents.data,
        .mutex = PTHREAD_MUTEX_INITIALIZER};
    struct part_source *source = &download.source;
    bool is_known = part_source_unseal(source, holder->task, error);
    if (is_known && manifest_bytes(source->manifest) == head->contents.len)
        source->read = read_contents;
    else
        source->fill = fill;
    bool is_stored = is_known && part_receive(store, holder->task, source, error);
    message_free(source->manifest);
    message_free(head);
    return is_stored;
}
