/*
 * A copy is made beside its place, where only the daemon can enter. It is opened to its user and
 * renamed into place once every file has matched its checksum and is synced.
 */
#include "daemon/store/receive.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/checksum.h"
#include "common/error.h"
#include "common/io.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/files/blocks.h"
#include "daemon/files/manifest.h"
#include "daemon/files/source.h"
#include "daemon/io/fs.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/checkpoints.h"
#include "daemon/store/directories.h"
#include "daemon/store/read.h"
#include "daemon/store/space.h"
#include "daemon/store/store.h"
#include "daemon/store/usage.h"
#include "proto/protocol.h"

enum {
    /* One receives while the other hashes and writes. */
    RECEIVING_THREADS = 2
};

struct receiver {
    const struct store *store;
    struct part_source *source;
    struct task *task;
    int top;
};

struct filling {
    const struct receiver *receiver;
    const Pb__Entry *entry;
    const char *path;
    int fd;
};

static bool is_wanted(const struct task *task, struct error *error)
{
    return !task->cancelled || fail(error, ERROR_UNAVAILABLE, "the copy was cancelled");
}

static bool receive_block(void *context, const struct block *block, struct error *error)
{
    const struct filling *filling = context;
    struct part_source *source = filling->receiver->source;
    struct task *task = filling->receiver->task;
    for (size_t done = 0; done < block->size; done += PART_CHUNK_BYTES, task->progress++) {
        uint64_t offset = block->offset + done;
        if (!is_wanted(task, error) ||
            !source->read(source, filling->entry, offset, block->buffer + done,
                          part_chunk_at(filling->entry, offset), error))
            return false;
    }
    return true;
}

/* Such a file has O_DIRECT where it can, and so is written in whole pages and then cut. */
static bool is_large(const Pb__Entry *entry)
{
    return entry->bytes >= BLOCK_BYTES;
}

/* Starts a buffered block on its way to the disk, which then works while the next one arrives. */
static bool write_range(int fd, const Pb__Entry *entry, const struct range *block)
{
    size_t size = is_large(entry) ? slot_align(block->size) : block->size;
    memset(block->buffer + block->size, 0, size - block->size);
    return io_write_all_at(fd, block->buffer, size, block->offset) &&
           sync_file_range(fd, (off_t)block->offset, (off_t)size, SYNC_FILE_RANGE_WRITE) == 0;
}

static bool store_block(void *context, const struct block *block, struct error *error)
{
    const struct filling *filling = context;
    *block->sum = checksum_of(block->buffer, block->size);
    struct range range = {.offset = block->offset, .size = block->size, .buffer = block->buffer};
    filling->receiver->task->disk_calls++;
    bool written = write_range(filling->fd, filling->entry, &range);
    filling->receiver->task->disk_calls--;
    return written || fail_errno(error, "cannot write \"%s\"", filling->path);
}

static bool fill(const struct receiver *receiver, const Pb__Entry *entry, int fd, const char *path,
                 struct error *error)
{
    struct pass pass = {.task = receiver->task,
                        .bytes = entry->bytes,
                        .threads = RECEIVING_THREADS,
                        .buffer_bytes = BLOCK_BYTES,
                        .fetch = receive_block,
                        .work = store_block,
                        .context = &(struct filling){receiver, entry, path, fd}};
    return blocks_check(&pass, entry, error) &&
           (!is_large(entry) || ftruncate(fd, (off_t)entry->bytes) == 0 ||
            fail_errno(error, "cannot write \"%s\"", path));
}

static bool write_entry(const struct receiver *receiver, const Pb__Entry *entry,
                        struct error *error)
{
    scoped_memory char *path = manifest_entry_path(entry);
    const char *name;
    scoped_fd parent = fs_make_parent(receiver->top, path, &name);
    scoped_fd fd = entry->directory
                       ? fs_ensure_dir(parent, name, store_mode(receiver->store, FS_PRIVATE_DIR))
                       : fs_create_file(parent, name, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return fail_errno(error, "cannot make \"%s\"", path);
    receiver->task->part.bytes += entry->bytes;
    if (entry->directory)
        return true;
    if (is_large(entry) && !fs_make_room(fd, slot_align(entry->bytes)))
        return fail_errno(error, "cannot write \"%s\"", path);
    return receiver->source->fill || fill(receiver, entry, fd, path, error);
}

int part_open_to_fill(int top, const Pb__Entry *entry)
{
    scoped_memory char *path = manifest_entry_path(entry);
    const char *name;
    scoped_fd parent = fs_make_parent(top, path, &name);
    int fd = parent < 0 ? -1 : openat(parent, name, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0 && is_large(entry))
        fs_make_room(fd, 0);
    return fd;
}

bool part_fill_range(int top, const Pb__Entry *entry, const struct range *block,
                     struct error *error)
{
    scoped_memory char *path = manifest_entry_path(entry);
    scoped_fd fd = part_open_to_fill(top, entry);
    return (fd >= 0 && write_range(fd, entry, block)) ||
           fail_errno(error, "cannot write \"%s\"", path);
}

static bool cut_to_size(int top, const Pb__Entry *entry)
{
    scoped_fd fd = part_open_to_fill(top, entry);
    struct stat status;
    return fd >= 0 && fstat(fd, &status) == 0 &&
           ((uint64_t)status.st_size == entry->bytes || ftruncate(fd, (off_t)entry->bytes) == 0);
}

static bool fill_all(const struct receiver *receiver, struct error *error)
{
    const Pb__Manifest *manifest = receiver->source->manifest;
    if (!receiver->source->fill(receiver->source, receiver->top, error))
        return false;
    for (size_t i = 0; i < manifest->n_entries; i++, receiver->task->progress++)
        if (!manifest->entries[i]->directory && !cut_to_size(receiver->top, manifest->entries[i]))
            return fail_errno(error, "cannot cut a file to its size");
    return true;
}

static bool sync_entry(const struct receiver *receiver, const Pb__Entry *entry, struct error *error)
{
    scoped_memory char *path = manifest_entry_path(entry);
    mode_t mode =
        entry->directory ? store_mode(receiver->store, FS_PUBLIC_DIR) : read_only(entry->mode);
    scoped_fd fd = fs_open_beneath(receiver->top, path);
    if (fd < 0 || fchmod(fd, mode) < 0 ||
        !fs_sync_stepwise(fd, entry->bytes, &receiver->task->progress))
        return fail_errno(error, "cannot sync \"%s\"", path);
    return true;
}

/* Two passes, so that many small files share a few journal commits. */
static bool write_contents(const struct receiver *receiver, struct error *error)
{
    const Pb__Manifest *manifest = receiver->source->manifest;
    if (receiver->top < 0)
        return fail_errno(error, "cannot make a directory for it");
    for (size_t i = 0; i < manifest->n_entries; i++, receiver->task->progress++)
        if (!write_entry(receiver, manifest->entries[i], error))
            return false;
    if (receiver->source->fill && !fill_all(receiver, error))
        return false;
    /* The rest is all on the disk. */
    receiver->task->disk_calls++;
    for (size_t i = 0; i < manifest->n_entries; i++)
        if (!sync_entry(receiver, manifest->entries[i], error))
            return false;
    return (fchmod(receiver->top, store_mode(receiver->store, FS_PUBLIC_DIR)) == 0 &&
            fsync(receiver->top) == 0) ||
           fail_errno(error, "cannot sync it");
}

static bool put_in_place(const struct place *place, const char *incoming,
                         const struct part_source *source, struct error *error)
{
    int directory = place->directory;
    struct layout_name name = layout_part(source->manifest->part);
    struct layout_name manifest = layout_manifest(source->manifest->part);
    if (!fs_remove_tree(directory, manifest.text) || !fs_remove_tree(directory, name.text) ||
        renameat(directory, incoming, directory, name.text) < 0 ||
        !fs_write_synced(directory, manifest.text, 0444, source->sealed_manifest))
        return fail_errno(error, "cannot move it into place");
    return place_sync(place, error);
}

/* Another node may have been faster, and its copy may be counted on already. It stays if it is
 * intact. */
static bool add_to_archive(const struct store *archive, const struct place *place,
                           const char *incoming, struct task *task,
                           const struct part_source *source, struct error *error)
{
    int directory = place->directory;
    struct layout_name name = layout_part(task->part.number);
    struct layout_name manifest = layout_manifest(task->part.number);
    scoped_memory char *draft = store_draft_name(archive, manifest.text);
    bool is_ours = renameat(directory, incoming, directory, name.text) == 0;
    if ((!is_ours && errno != ENOTEMPTY && errno != EEXIST && errno != ENOTDIR) ||
        !fs_replace(directory, manifest.text, draft, 0444, source->sealed_manifest))
        return fail_errno(error, "cannot move it into place");
    if (!is_ours && !store_verify_part(archive, task, error)) {
        if (error->code != ERROR_LOST)
            return false;
        if (!fs_remove_tree(directory, name.text) ||
            renameat(directory, incoming, directory, name.text) < 0)
            return fail_errno(error, "cannot replace a damaged copy");
    }
    return (fs_remove_tree(directory, incoming) || fail_errno(error, "cannot remove its draft")) &&
           place_sync(place, error);
}

bool part_receive(const struct store *store, struct task *task, struct part_source *source,
                  struct error *error)
{
    scoped_place place;
    uint64_t bytes = usage_of_manifest(source->manifest);
    if (!store_check_reserve(store, task, bytes, error) ||
        !place_open(&place, store, task, error) || !usage_add_part(store, task, bytes, error))
        return false;
    /* A fetch may overtake a copy from an archive that is stuck. */
    struct layout_name name = layout_part(task->part.number);
    text_append(name.text, sizeof name.text, task_is_on_archive(task) ? ".copied" : ".fetched");
    scoped_memory char *incoming = store_draft_name(store, name.text);
    scoped_fd top =
        fs_remove_tree(place.directory, incoming)
            ? fs_ensure_dir(place.directory, incoming, store_mode(store, FS_PRIVATE_DIR))
            : -1;
    struct receiver receiver = {store, source, task, top};
    if (write_contents(&receiver, error) && is_wanted(task, error) &&
        (store->is_archive ? add_to_archive(store, &place, incoming, task, source, error)
                           : put_in_place(&place, incoming, source, error)))
        return true;
    fs_remove_tree(place.directory, incoming);
    usage_drop_part(store, task);
    return false;
}
