/*
 * Stores one part. Its files go in place, hashed and synced; then its manifest is
 * written and synced; then every directory on the way to it is synced. Any failure, above all of an
 * fsync, fails the part and is never tried again: the kernel reports a lost write only once. The
 * core then has the whole checkpoint removed.
 *
 * A part that is shared first is hashed then, and its directory is moved then. Its write does the
 * rest.
 */
#include "daemon/store/write.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/checksum.h"
#include "common/error.h"
#include "common/io.h"
#include "common/parallel.h"
#include "common/scope.h"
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
#include "daemon/store/shared_parts.h"
#include "daemon/store/space.h"
#include "daemon/store/store.h"
#include "daemon/store/usage.h"
#include "daemon/store/walk.h"
#include "proto/protocol.h"

enum {
    /* One hashes while the others wait for the disk. */
    SAVE_THREADS = 3,
    /* Below this, a copy into the cache costs less than making room and cutting the file. */
    LEAST_DIRECT_BYTES = 256 * 1024,
};

struct writer {
    const struct store *store;
    struct task *task;
    bool hashes, writes;
    Pb__Manifest *manifest;
    uint64_t bytes;

    int fd; /* of the file in hand */
    const char *path;
};

static void writer_clear(struct writer *writer)
{
    message_free(writer->manifest);
}

static Pb__Manifest *new_manifest(const struct task *task)
{
    Pb__Manifest manifest = manifest_of(task);
    return message_copy(&manifest);
}

static void add_entry(struct writer *writer, const char *path, mode_t mode, uint64_t bytes,
                      const struct blob *sums)
{
    Pb__Entry entry = manifest_entry_of(path, mode, bytes, sums);
    if (writer->hashes)
        array_append(writer->manifest->entries, writer->manifest->n_entries, message_copy(&entry));
    writer->bytes += bytes;
}

static bool add_file(struct writer *writer, mode_t mode, struct pass pass, struct error *error)
{
    struct blob sums;
    pass.task = writer->task;
    pass.context = writer;
    /* The copies wait for these checksums. */
    if (!writer->writes && pass.bytes > BLOCK_BYTES)
        pass.threads = parallel_cpus();
    bool passed = blocks_pass(&pass, &sums, error);
    add_entry(writer, writer->path, mode, pass.bytes, &sums);
    free(sums.data);
    return passed;
}

/* Starts the block on its way to the disk, which then works while we go on. */
static bool flush_block(const struct writer *writer, const struct block *block)
{
    throttle_pass(writer->store->save_throttle, block->size, &writer->task->progress);
    return sync_file_range(writer->fd, (off_t)block->offset, (off_t)block->size,
                           SYNC_FILE_RANGE_WRITE) == 0;
}

static bool pass_file_block(void *context, const struct block *block, struct error *error)
{
    const struct writer *writer = context;
    return ((!writer->writes || flush_block(writer, block)) &&
            (!writer->hashes || block_hash_file(block, writer->fd))) ||
           fail_errno(error, "cannot store \"%s\"", writer->path);
}

static bool pass_entry(void *context, const struct walk_entry *entry, struct error *error)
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
                        .work = pass_file_block};
    return add_file(writer, mode, pass, error);
}

static bool sync_entry(void *context, const struct walk_entry *entry, struct error *error)
{
    struct writer *writer = context;
    uint64_t size = S_ISREG(entry->status.st_mode) ? (uint64_t)entry->status.st_size : 0;
    return fs_sync_stepwise(entry->fd, size, &writer->task->progress) ||
           fail_errno(error, "cannot sync \"%s\"", *entry->path ? entry->path : ".");
}

static bool claim_room(const struct store *store, const struct task *task, struct error *error)
{
    uint64_t bytes = usage_of_file(task->part.bytes);
    return store_check_reserve(store, task, task->part.snapshot ? bytes : 0, error) &&
           usage_add_part(store, task, bytes, error);
}

static bool move_into_place(const struct writer *writer, int directory, struct error *error)
{
    const struct task *task = writer->task;
    if (!claim_room(writer->store, task, error))
        return false;
    scoped_fd temp = store_open_area(writer->store, task->job.uid, LAYOUT_TEMP);
    return (temp >= 0 && renameat(temp, task->part.taken.text, directory,
                                  layout_part(task->part.number).text) == 0) ||
           fail_errno(error, "cannot move it into place");
}

/* Syncing has a walk of its own, so that many small files share a few journal commits. */
static bool pass_taken(struct writer *writer, int directory, struct error *error)
{
    struct layout_name part = layout_part(writer->task->part.number);
    return (!writer->hashes || move_into_place(writer, directory, error)) &&
           walk(directory, part.text, geteuid(), pass_entry, writer, error) &&
           (!writer->writes || walk(directory, part.text, geteuid(), sync_entry, writer, error));
}

static bool is_written_directly(const struct task *task)
{
    return task->part.bytes >= LEAST_DIRECT_BYTES;
}

static bool pass_snapshot_block(void *context, const struct block *block, struct error *error)
{
    const struct writer *writer = context;
    const uint8_t *data = (const uint8_t *)writer->task->part.snapshot + block->offset;
    if (writer->hashes)
        *block->sum = checksum_of(data, block->size);
    if (!writer->writes)
        return true;
    throttle_pass(writer->store->save_throttle, block->size, &writer->task->progress);
    bool is_written = is_written_directly(writer->task)
                          ? block_write(block, writer->fd, data)
                          : io_write_all(writer->fd, data, block->size);
    return is_written || fail_errno(error, "cannot write " SNAPSHOT_FILE);
}

static bool pass_snapshot(struct writer *writer, struct error *error)
{
    struct pass pass = {
        .bytes = writer->task->part.bytes, .threads = SAVE_THREADS, .work = pass_snapshot_block};
    writer->path = SNAPSHOT_FILE;
    return add_file(writer, SNAPSHOT_MODE, pass, error);
}

static bool write_snapshot(struct writer *writer, int directory, struct error *error)
{
    const struct task *task = writer->task;
    if (!claim_room(writer->store, task, error))
        return false;
    uint64_t size = task->part.bytes;
    scoped_fd top = fs_ensure_dir(directory, layout_part(task->part.number).text, FS_PUBLIC_DIR);
    scoped_fd fd = writer->fd = fs_create_file(top, SNAPSHOT_FILE, SNAPSHOT_MODE);
    bool is_direct = is_written_directly(task);
    if (fd < 0 || (is_direct && !fs_make_room(fd, slot_align(size))))
        return fail_errno(error, "cannot write " SNAPSHOT_FILE);
    /* Again, since other saves may have been making room at the same time. */
    return store_check_reserve(writer->store, task, 0, error) && pass_snapshot(writer, error) &&
           (((!is_direct || ftruncate(fd, (off_t)size) == 0) && fsync(fd) == 0 &&
             fsync(top) == 0) ||
            fail_errno(error, "cannot sync " SNAPSHOT_FILE));
}

static bool write_manifest(const Pb__Manifest *manifest, int directory, struct error *error)
{
    struct blob sealed = message_seal(manifest);
    scoped_memory uint8_t *bytes = sealed.data;
    return fs_write_synced(directory, layout_manifest(manifest->part).text, 0444,
                           (struct blob){bytes, sealed.size}) ||
           fail_errno(error, "cannot write its manifest");
}

static bool fail_for_part(const struct store *store, const struct task *task, struct error *error)
{
    return fail(error, error->code, "part %s in %s: %s", layout_part(task->part.number).text,
                store->path, error->text);
}

static bool hash_taken(struct writer *writer, struct error *error)
{
    scoped_place place;
    return place_open(&place, writer->store, writer->task, error) &&
           pass_taken(writer, place.directory, error);
}

bool store_share_part(const struct store *store, struct task *task, struct error *error)
{
    SCOPED(writer_clear)
    struct writer writer = {store, task, .hashes = true, .manifest = new_manifest(task)};
    if (!(task->part.snapshot ? pass_snapshot(&writer, error) : hash_taken(&writer, error)))
        return fail_for_part(store, task, error);
    shared_parts_add(store->shared_parts, task, writer.manifest);
    writer.manifest = NULL;
    return true;
}

bool store_write_part(const struct store *store, struct task *task, struct error *error)
{
    Pb__Manifest *shared = shared_parts_copy_manifest(store->shared_parts, task);
    SCOPED(writer_clear)
    struct writer writer = {store, task, .hashes = !shared, .writes = true,
                            .manifest = shared ? shared : new_manifest(task)};
    scoped_place place;
    bool written = place_open(&place, store, task, error) &&
                   (task->part.snapshot ? write_snapshot(&writer, place.directory, error)
                                        : pass_taken(&writer, place.directory, error)) &&
                   write_manifest(writer.manifest, place.directory, error) &&
                   place_sync(&place, error);
    task->part.bytes = writer.bytes;
    return written || fail_for_part(store, task, error);
}
