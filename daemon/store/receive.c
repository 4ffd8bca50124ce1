/*
 * A copy is made beside its place, where only the daemon can enter. It is handed to its user and
 * renamed into place once every file has matched its checksum and is synced.
 */
#include <stdio.h>

#include "daemon/store/hash.h"
#include "daemon/store/internal.h"
#include "daemon/store/part.h"
#include "proto/io.h"
#include "proto/text.h"

struct receiver {
    struct part_source *source;
    struct hasher *hasher;
    int top;
    uid_t owner;
};

static bool is_wanted(const struct task *task, struct error *error)
{
    return !task->cancelled || fail(error, ERROR_UNAVAILABLE, "the copy was broken off");
}

/* Starts each chunk on its way to the disk, which then works while the next one arrives. */
static bool fill(const struct receiver *receiver, const Pb__Entry *entry, int fd, const char *path,
                 struct error *error)
{
    struct hasher *hasher = receiver->hasher;
    for (uint64_t offset = 0; offset < entry->bytes; offset += PART_CHUNK_BYTES) {
        size_t size = part_chunk_at(entry, offset);
        if (!is_wanted(hasher->task, error) ||
            !receiver->source->read(receiver->source, entry, offset, hasher->buffer, size, error))
            return false;
        hasher_add(hasher, hasher->buffer, size);
        if (!io_write_all(fd, hasher->buffer, size) ||
            sync_file_range(fd, (off_t)offset, (off_t)size, SYNC_FILE_RANGE_WRITE) < 0)
            return fail_errno(error, "cannot write \"%s\"", path);
    }
    return hasher_check(hasher, entry, error);
}

static bool write_entry(const struct receiver *receiver, const Pb__Entry *entry,
                        struct error *error)
{
    scoped_memory char *path = part_entry_path(entry);
    const char *name;
    scoped_fd parent = fs_make_parent(receiver->top, path, &name);
    scoped_fd fd = entry->directory ? fs_ensure_dir(parent, name, FS_PRIVATE_DIR)
                                    : fs_create_file(parent, name, S_IRUSR);
    if (fd < 0)
        return fail_errno(error, "cannot make \"%s\"", path);
    return entry->directory || fill(receiver, entry, fd, path, error);
}

static bool sync_entry(const struct receiver *receiver, const Pb__Entry *entry, struct error *error)
{
    scoped_memory char *path = part_entry_path(entry);
    mode_t mode = entry->directory ? (entry->mode & ACCESSPERMS) | S_IRWXU : read_only(entry->mode);
    scoped_fd fd = fs_open_beneath(receiver->top, path);
    if (fd < 0 || fchmod(fd, mode) < 0 || !fs_give_to(fd, receiver->owner) ||
        !fs_sync_stepwise(fd, entry->bytes, &receiver->hasher->task->progress))
        return fail_errno(error, "cannot sync \"%s\"", path);
    return true;
}

/* Two passes, so that many small files share a few journal commits. */
static bool write_contents(const struct receiver *receiver, struct error *error)
{
    const Pb__Manifest *manifest = receiver->source->manifest;
    if (receiver->top < 0)
        return fail_errno(error, "cannot make a directory for it");
    for (size_t i = 0; i < manifest->n_entries; i++)
        if (!write_entry(receiver, manifest->entries[i], error))
            return false;
    for (size_t i = 0; i < manifest->n_entries; i++)
        if (!sync_entry(receiver, manifest->entries[i], error))
            return false;
    return (fs_give_to(receiver->top, receiver->owner) && fsync(receiver->top) == 0) ||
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

bool part_receive(const struct store *store, struct task *task, struct part_source *source,
                  struct error *error)
{
    scoped_place place;
    if (!place_open(&place, store, task, error))
        return false;
    /* A fetch may overtake a copy from an archive that is stuck. */
    struct layout_name name = layout_part(task->part.number);
    text_append(name.text, sizeof name.text,
                task->kind == TASK_FETCH_PART ? ".fetched" : ".copied");
    scoped_memory char *incoming = store_draft_name(store, name.text);
    scoped_fd top = fs_remove_tree(place.directory, incoming)
                        ? fs_ensure_dir(place.directory, incoming, FS_PRIVATE_DIR)
                        : -1;
    scoped_hasher hasher = hasher_make(task);
    struct receiver receiver = {source, &hasher, top, store_owner(store, task->job.uid)};
    if (write_contents(&receiver, error) && is_wanted(task, error) &&
        put_in_place(&place, incoming, source, error))
        return true;
    fs_remove_tree(place.directory, incoming);
    return false;
}

static bool copy_part(const struct store *from, const struct store *to, struct task *task,
                      struct error *error)
{
    scoped_reader reader;
    return part_reader_open(&reader, from, task, error) &&
           part_receive(to, task, &reader.source, error);
}

bool store_archive_part(const struct store *store, struct task *task, struct error *error)
{
    scoped_store archive;
    return store_open_archive(store, &archive, error) && copy_part(store, &archive, task, error);
}

bool store_unarchive_part(const struct store *store, struct task *task, struct error *error)
{
    scoped_store archive;
    return store_open_archive(store, &archive, error) && copy_part(&archive, store, task, error);
}
