/*
 * Only what shows that the stored bytes are wrong or gone counts as damage; being short of memory
 * or of descriptors does not. Nor does an error from an archive, which may show new names late,
 * unless the checkpoint has been there for long, or is recorded as damaged already.
 */
#include "daemon/store/read.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "common/error.h"
#include "common/io.h"
#include "common/mapping.h"
#include "common/parallel.h"
#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/files/blocks.h"
#include "daemon/files/manifest.h"
#include "daemon/files/source.h"
#include "daemon/io/fs.h"
#include "daemon/io/throttle.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/directories.h"
#include "daemon/store/store.h"

static bool unreadable(const struct part_reader *reader, const char *what, struct error *error)
{
    int errnum = errno;
    error_set_system(error, errnum, "cannot read %s", what);
    bool is_absent = errnum == ENOENT || errnum == ENOTDIR || errnum == ELOOP;
    bool is_wrong = errnum == ENXIO || errnum == ENODATA || errnum == EBADMSG;
    if (reader->store->is_archive ? (is_absent || is_wrong) && reader->is_absence_loss
                                  : is_absent || is_wrong || errnum == EIO || errnum == EUCLEAN)
        error->code = ERROR_LOST;
    return false;
}

static char *path_of(const struct part_reader *reader, const Pb__Entry *entry)
{
    scoped_memory char *inner = manifest_entry_path(entry);
    return memory_format("%s/%s", layout_part(reader->part).text, inner);
}

bool part_reader_open_entry(struct part_reader *reader, const Pb__Entry *entry, struct error *error)
{
    scoped_memory char *path = path_of(reader, entry);
    scope_close(&reader->fd);
    reader->fd = fs_open_beneath(reader->directory, path);
    struct stat status;
    if (reader->fd < 0 || fstat(reader->fd, &status) < 0)
        return unreadable(reader, path, error);
    if (entry->directory ? !S_ISDIR(status.st_mode) : !S_ISREG(status.st_mode))
        return fail(error, ERROR_LOST, "%s was replaced by something else", path);
    if (!entry->directory && (uint64_t)status.st_size != entry->bytes)
        return fail(error, ERROR_LOST, "%s has %jd bytes instead of %" PRIu64, path,
                    (intmax_t)status.st_size, entry->bytes);
    return true;
}

static bool read_chunk(struct part_source *source, const Pb__Entry *entry, uint64_t offset,
                       void *buffer, size_t size, struct error *error)
{
    struct part_reader *reader = container_of(source, struct part_reader, source);
    if (offset == 0 && !part_reader_open_entry(reader, entry, error))
        return false;
    if (io_read_all_at(reader->fd, buffer, size, offset))
        return true;
    scoped_memory char *path = path_of(reader, entry);
    return unreadable(reader, path, error);
}

bool part_reader_open_files(struct part_reader *reader, const struct store *store,
                            const struct task *task, struct error *error)
{
    struct checkpoint_ref ref = checkpoint_ref_of_copy(task->part.commit, store->is_archive);
    *reader = (struct part_reader){.source.read = read_chunk,
                                   .store = store,
                                   .part = task->part.number,
                                   .is_absence_loss =
                                       task->part.is_absence_loss ||
                                       task->part.commit->condition == PB__CONDITION__DAMAGED,
                                   .directory = store_open_checkpoint(store, &task->job, ref),
                                   .fd = -1};
    return reader->directory >= 0 || unreadable(reader, "its directory", error);
}

bool part_reader_open(struct part_reader *reader, const struct store *store,
                      const struct task *task, struct error *error)
{
    if (!part_reader_open_files(reader, store, task, error))
        return false;
    struct layout_name manifest = layout_manifest(reader->part);
    if (!manifest_read(reader->directory, reader->part, &reader->source.sealed_manifest))
        return unreadable(reader, manifest.text, error);
    struct layout_name name = layout_part(reader->part);
    scoped_fd top = fs_open_dir(reader->directory, name.text);
    return (top >= 0 || unreadable(reader, name.text, error)) &&
           part_source_unseal(&reader->source, task, error);
}

void part_reader_close(struct part_reader *reader)
{
    part_source_clear(&reader->source);
    scope_close(&reader->directory);
    scope_close(&reader->fd);
}

enum {
    /* Whatever the cores, since a disk needs many requests at once. */
    READING_THREADS = PARALLEL_MAX_THREADS
};

struct checking {
    struct part_reader *reader;
    struct task *task;
    const char *path;
};

static bool hash_block(void *context, const struct block *block, struct error *error)
{
    const struct checking *checking = context;
    return block_hash_file(block, checking->reader->fd) ||
           unreadable(checking->reader, checking->path, error);
}

/* It stays in the cache, so that whoever has asked for it need not read the disk again. */
static bool load_block(void *context, const struct block *block, struct error *error)
{
    const struct checking *checking = context;
    if (block->size == BLOCK_BYTES)
        mapping_load(checking->reader->fd, block->offset, block->size);
    return hash_block(context, block, error);
}

/* The cache would hide damage on the disk, and filling it would push out the training's data. */
static bool scrub_block(void *context, const struct block *block, struct error *error)
{
    const struct checking *checking = context;
    int fd = checking->reader->fd;
    throttle_pass(checking->reader->store->scrub_throttle, block->size, &checking->task->progress);
    if (checking->task->cancelled)
        return fail(error, ERROR_UNAVAILABLE, "the scrub was cancelled");
    posix_fadvise(fd, (off_t)block->offset, (off_t)block->size, POSIX_FADV_DONTNEED);
    bool hashed = hash_block(context, block, error);
    posix_fadvise(fd, (off_t)block->offset, (off_t)block->size, POSIX_FADV_DONTNEED);
    checking->task->part.bytes += block->size;
    return hashed;
}

static bool check_entry(struct part_reader *reader, struct task *task, const Pb__Entry *entry,
                        struct error *error)
{
    bool scrubs = task->kind == TASK_SCRUB_PART || task->kind == TASK_ARCHIVE_SCRUB;
    scoped_memory char *path = path_of(reader, entry);
    struct pass pass = {.task = task,
                        .bytes = entry->bytes,
                        .threads = scrubs ? 1 : READING_THREADS,
                        .buffer_bytes = PART_CHUNK_BYTES,
                        .work = scrubs ? scrub_block : load_block,
                        .context = &(struct checking){reader, task, path}};
    return part_reader_open_entry(reader, entry, error) && blocks_check(&pass, entry, error);
}

bool store_verify_part(const struct store *store, struct task *task, struct error *error)
{
    scoped_reader reader;
    bool whole = part_reader_open(&reader, store, task, error);
    for (size_t i = 0; whole && i < reader.source.manifest->n_entries; i++)
        whole = check_entry(&reader, task, reader.source.manifest->entries[i], error);
    return whole;
}

/* The time of an empty file says when the next is due, also to the next daemon. */
static bool stamp(const struct store *store, const struct task *task, struct error *error)
{
    scoped_fd directory =
        store_open_checkpoint(store, &task->job, checkpoint_ref_of(task->part.commit->checkpoint));
    scoped_fd made = fs_create_file(directory, LAYOUT_SCRUBBED, 0444);
    return made >= 0 ||
           (errno == EEXIST &&
            utimensat(directory, LAYOUT_SCRUBBED, NULL, AT_SYMLINK_NOFOLLOW) == 0) ||
           fail_errno(error, "cannot note that a checkpoint was scrubbed");
}

bool store_scrub_part(const struct store *store, struct task *task, struct error *error)
{
    return store_verify_part(store, task, error) &&
           (!task->part.ends_scrub || stamp(store, task, error));
}
