/*
 * Stores one part. Its files go in place, hashed, read-only and synced; then its manifest is
 * written and synced; then every directory on the way to it is synced. Any failure, above all of an
 * fsync, fails the part and is never tried again: the kernel reports a lost write only once. The
 * core then has the whole checkpoint removed.
 */
#include <stdio.h>
#include <string.h>

#include "daemon/store/hash.h"
#include "daemon/store/internal.h"
#include "daemon/store/walk.h"
#include "proto/io.h"
#include "proto/protocol.h"

enum {
    CHUNK_BYTES = 8 * 1024 * 1024
};

struct writer {
    struct task *task;
    struct hasher *hasher;
    int directory; /* the checkpoint's */
    Pb__Manifest manifest;
    uint64_t bytes;
};

static size_t chunk_at(uint64_t offset, uint64_t size)
{
    return size - offset < CHUNK_BYTES ? size - offset : CHUNK_BYTES;
}

static void add_entry(struct writer *writer, const char *path, mode_t mode, uint64_t bytes,
                      const checksum *sum)
{
    Pb__Entry entry = MESSAGE(entry, .path = {strlen(path), (uint8_t *)path}, .directory = !sum,
                              .mode = mode & ACCESSPERMS, .bytes = bytes,
                              .checksum = {sum ? sizeof *sum : 0, (uint8_t *)sum});
    array_append(writer->manifest.entries, writer->manifest.n_entries, message_copy(&entry));
    writer->bytes += bytes;
}

/* Starts each chunk on its way to the disk, which then works while we hash. */
static bool hash_entry(void *context, const struct walk_entry *entry, struct error *error)
{
    struct writer *writer = context;
    if (S_ISDIR(entry->status.st_mode)) {
        if (*entry->path)
            add_entry(writer, entry->path, entry->status.st_mode, 0, NULL);
        return true;
    }
    uint64_t size = (uint64_t)entry->status.st_size;
    for (uint64_t offset = 0; offset < size; offset += CHUNK_BYTES) {
        size_t count = chunk_at(offset, size);
        if (sync_file_range(entry->fd, (off_t)offset, (off_t)count, SYNC_FILE_RANGE_WRITE) < 0 ||
            !hasher_add_file(writer->hasher, entry->fd, offset, count))
            return fail_errno(error, "cannot store \"%s\"", entry->path);
    }
    if (fchmod(entry->fd, read_only(entry->status.st_mode)) < 0)
        return fail_errno(error, "cannot make \"%s\" read-only", entry->path);
    checksum sum = hasher_finish(writer->hasher);
    add_entry(writer, entry->path, entry->status.st_mode, size, &sum);
    return true;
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
    return walk(writer->directory, part, task->job.uid, hash_entry, writer, error) &&
           walk(writer->directory, part, task->job.uid, sync_entry, writer, error);
}

/* O_DIRECT spares the trainer a copy's worth of CPU and cache. Not every file system has it. */
static bool drain(struct writer *writer, int fd)
{
    const uint8_t *image = writer->task->part.image;
    uint64_t size = writer->task->part.bytes;
    uint64_t aligned = size / SLOT_ALIGNMENT * SLOT_ALIGNMENT;
    if (fallocate(fd, 0, 0, (off_t)size) < 0 && errno != EOPNOTSUPP)
        return false;
    fcntl(fd, F_SETFL, O_DIRECT);
    for (uint64_t offset = 0; offset < aligned; offset += CHUNK_BYTES) {
        hasher_add(writer->hasher, image + offset, chunk_at(offset, aligned));
        if (!io_write_all(fd, image + offset, chunk_at(offset, aligned)))
            return false;
    }
    hasher_add(writer->hasher, image + aligned, size - aligned);
    return fcntl(fd, F_SETFL, 0) == 0 && io_write_all(fd, image + aligned, size - aligned);
}

static bool write_image(struct writer *writer, const char *part, struct error *error)
{
    uid_t uid = writer->task->job.uid;
    scoped_fd directory = fs_ensure_dir(writer->directory, part, FS_PRIVATE_DIR);
    scoped_fd fd = fs_create_file(directory, SNAPSHOT_FILE, S_IRUSR);
    if (fd < 0 || !drain(writer, fd) || !fs_give_to(fd, uid) || !fs_give_to(directory, uid))
        return fail_errno(error, "cannot write " SNAPSHOT_FILE);
    if (fsync(fd) < 0 || fsync(directory) < 0)
        return fail_errno(error, "cannot sync " SNAPSHOT_FILE);
    checksum sum = hasher_finish(writer->hasher);
    add_entry(writer, SNAPSHOT_FILE, S_IRUSR, writer->task->part.bytes, &sum);
    return true;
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
    scoped_hasher hasher = hasher_make(task);
    struct writer writer = {
        .task = task,
        .hasher = &hasher,
        .directory = directory,
        .manifest =
            MESSAGE(manifest, .format = RECORD_FORMAT, .uid = task->job.uid, .job = task->job.name,
                    .part = task->part.number, .commit = (Pb__CommitRecord *)task->part.commit),
    };
    struct layout_name part = layout_part(task->part.number);
    bool written = (task->part.image ? write_image(&writer, part.text, error)
                                     : write_taken(store, &writer, part.text, error)) &&
                   write_manifest(&writer, error);
    task->part.bytes = writer.bytes;
    for (size_t i = 0; i < writer.manifest.n_entries; i++)
        message_free(writer.manifest.entries[i]);
    free(writer.manifest.entries);
    return written;
}

bool store_write_part(const struct store *store, struct task *task, struct error *error)
{
    scoped_place place;
    return (place_open(&place, store, task, error) &&
            write_contents(store, task, place.directory, error) && place_sync(&place, error)) ||
           fail(error, error->code, "part %s in %s: %s", layout_part(task->part.number).text,
                store->path, error->text);
}
