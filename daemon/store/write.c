/*
 * Stores one part. Its files go in place, hashed and synced; then its manifest is
 * written and synced; then every directory on the way to it is synced. Any failure, above all of an
 * fsync, fails the part and is never tried again: the kernel reports a lost write only once. The
 * core then has the whole checkpoint removed.
 */
#include "daemon/store/write.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/checksum.h"
#include "daemon/base/memory.h"
#include "daemon/files/blocks.h"
#include "daemon/files/manifest.h"
#include "daemon/io/fs.h"
#include "daemon/io/throttle.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/checkpoints.h"
#include "daemon/store/directories.h"
#include "daemon/store/shared_snapshots.h"
#include "daemon/store/space.h"
#include "daemon/store/store.h"
#include "daemon/store/usage.h"
#include "daemon/store/walk.h"
#include "proto/protocol.h"

enum {
    /* One hashes while the others wait for the disk. */
    SAVE_THREADS = 3
};

struct writer {
    struct task *task;
    struct throttle *throttle;
    int directory; /* the checkpoint's */
    Pb__Manifest manifest;
    uint64_t bytes;

    int fd; /* of the file in hand */
    const char *path;
    struct blob known_sums; /* of a snapshot that was hashed to be shared */
};

static void add_entry(struct writer *writer, const char *path, mode_t mode, uint64_t bytes,
                      const struct blob *sums)
{
    Pb__Entry entry = manifest_entry_of(path, mode, bytes, sums);
    array_append(writer->manifest.entries, writer->manifest.n_entries, message_copy(&entry));
    writer->bytes += bytes;
}

static bool add_file(struct writer *writer, mode_t mode, struct pass pass, struct error *error)
{
    struct blob sums;
    pass.task = writer->task;
    pass.context = writer;
    bool passed = blocks_pass(&pass, &sums, error);
    add_entry(writer, writer->path, mode, pass.bytes, &sums);
    free(sums.data);
    return passed;
}

/* Starts the block on its way to the disk, which then works while we hash. */
static bool flush_block(void *context, const struct block *block, struct error *error)
{
    const struct writer *writer = context;
    throttle_pass(writer->throttle, block->size, &writer->task->progress);
    return (sync_file_range(writer->fd, (off_t)block->offset, (off_t)block->size,
                            SYNC_FILE_RANGE_WRITE) == 0 &&
            block_hash_file(block, writer->fd)) ||
           fail_errno(error, "cannot store \"%s\"", writer->path);
}

static bool hash_entry(void *context, const struct walk_entry *entry, struct error *error)
{
    struct writer *writer = context;
    mode_t mode = entry->status.st_mode;
    if (S_ISDIR(mode)) {
        if (*entry->path)
            add_entry(writer, entry->path, mode, 0, NULL);
        return true;
    }
    writer->fd = entry->fd;
    writer->path = entry->path;
    struct pass pass = {.bytes = (uint64_t)entry->status.st_size,
                        .threads = 1,
                        .buffer_bytes = PART_CHUNK_BYTES,
                        .work = flush_block};
    return add_file(writer, mode, pass, error);
}

static bool sync_entry(void *context, const struct walk_entry *entry, struct error *error)
{
    struct writer *writer = context;
    uint64_t size = S_ISREG(entry->status.st_mode) ? (uint64_t)entry->status.st_size : 0;
    return fs_sync_stepwise(entry->fd, size, &writer->task->progress) ||
           fail_errno(error, "cannot sync \"%s\"", *entry->path ? entry->path : ".");
}

/* Two walks, so that many small files share a few journal commits. */
static bool write_taken(const struct store *store, struct writer *writer, const char *part,
                        struct error *error)
{
    const struct task *task = writer->task;
    scoped_fd temp = store_open_area(store, task->job.uid, LAYOUT_TEMP);
    if (temp < 0 || renameat(temp, task->part.taken.text, writer->directory, part) < 0)
        return fail_errno(error, "cannot move it into place");
    return walk(writer->directory, part, geteuid(), hash_entry, writer, error) &&
           walk(writer->directory, part, geteuid(), sync_entry, writer, error);
}

static bool save_block(void *context, const struct block *block, struct error *error)
{
    const struct writer *writer = context;
    throttle_pass(writer->throttle, block->size, &writer->task->progress);
    const uint8_t *data = (const uint8_t *)writer->task->part.snapshot + block->offset;
    const checksum *known = (const checksum *)writer->known_sums.data;
    *block->sum = known ? known[block->offset / BLOCK_BYTES] : checksum_of(data, block->size);
    return block_write(block, writer->fd, data) || fail_errno(error, "cannot write " SNAPSHOT_FILE);
}

static bool write_snapshot(const struct store *store, struct writer *writer, const char *part,
                           struct error *error)
{
    shared_snapshots_find_sums(store->snapshots, writer->task, &writer->known_sums);
    uint64_t size = writer->task->part.bytes;
    scoped_fd directory = fs_ensure_dir(writer->directory, part, FS_PUBLIC_DIR);
    scoped_fd fd = writer->fd = fs_create_file(directory, SNAPSHOT_FILE, SNAPSHOT_MODE);
    writer->path = SNAPSHOT_FILE;
    if (fd < 0 || !fs_make_room(fd, slot_align(size)))
        return fail_errno(error, "cannot write " SNAPSHOT_FILE);
    /* Again, since other saves may have been making room at the same time. */
    return store_check_reserve(store, writer->task, 0, error) &&
           add_file(writer, SNAPSHOT_MODE,
                    (struct pass){.bytes = size, .threads = SAVE_THREADS, .work = save_block},
                    error) &&
           ((ftruncate(fd, (off_t)size) == 0 && fsync(fd) == 0 && fsync(directory) == 0) ||
            fail_errno(error, "cannot sync " SNAPSHOT_FILE));
}

static bool write_manifest(const struct writer *writer, struct error *error)
{
    struct blob sealed = message_seal(&writer->manifest);
    scoped_memory uint8_t *bytes = sealed.data;
    return fs_write_synced(writer->directory, layout_manifest(writer->manifest.part).text, 0444,
                           (struct blob){bytes, sealed.size}) ||
           fail_errno(error, "cannot write its manifest");
}

static bool write_contents(const struct store *store, struct task *task, int directory,
                           struct error *error)
{
    struct writer writer = {
        .task = task,
        .throttle = store->save_throttle,
        .directory = directory,
        .manifest = manifest_of(task),
    };
    struct layout_name part = layout_part(task->part.number);
    bool written = (task->part.snapshot ? write_snapshot(store, &writer, part.text, error)
                                        : write_taken(store, &writer, part.text, error)) &&
                   write_manifest(&writer, error);
    task->part.bytes = writer.bytes;
    for (size_t i = 0; i < writer.manifest.n_entries; i++)
        message_free(writer.manifest.entries[i]);
    free(writer.manifest.entries);
    free(writer.known_sums.data);
    return written;
}

bool store_write_part(const struct store *store, struct task *task, struct error *error)
{
    uint64_t bytes = usage_of_file(task->part.bytes);
    scoped_place place;
    return (place_open(&place, store, task, error) &&
            store_check_reserve(store, task, task->part.snapshot ? bytes : 0, error) &&
            usage_add_part(store, task, bytes, error) &&
            write_contents(store, task, place.directory, error) && place_sync(&place, error)) ||
           fail(error, error->code, "part %s in %s: %s", layout_part(task->part.number).text,
                store->path, error->text);
}
