/*
 * Checks one part against its manifest, and the manifest against the catalog's record. Only what
 * shows that the stored bytes are wrong or gone counts as damage; being short of memory or of
 * descriptors does not.
 */
#include <inttypes.h>
#include <string.h>

#include "daemon/store/hash.h"
#include "daemon/store/internal.h"
#include "proto/io.h"

enum {
    /* Besides its path, an entry takes under 64 bytes. */
    MANIFEST_BYTES = LIMIT_PART_ALL_PATHS_BYTES + 64 * LIMIT_PART_ENTRIES + LIMIT_FRAME_BYTES
};

static bool unreadable(const char *what, struct error *error)
{
    int errnum = errno;
    error_set_system(error, errnum, "cannot read %s", what);
    if (errnum == ENOENT || errnum == ENOTDIR || errnum == ELOOP || errnum == ENXIO ||
        errnum == ENODATA || errnum == EIO || errnum == EBADMSG || errnum == EUCLEAN)
        error->code = ERROR_LOST;
    return false;
}

static bool read_manifest(int directory, const char *name, Pb__Manifest **manifest,
                          struct error *error)
{
    scoped_fd fd = fs_open_file(directory, name);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return unreadable(name, error);
    if (!S_ISREG(status.st_mode) || status.st_size > MANIFEST_BYTES)
        return fail(error, ERROR_LOST, "%s is not a manifest", name);

    size_t size = (size_t)status.st_size;
    scoped_memory uint8_t *bytes = memory_zeroed(size, 1);
    if (!io_read_all_at(fd, bytes, size, 0))
        return unreadable(name, error);
    *manifest = message_unseal(&pb__manifest__descriptor, (struct blob){bytes, size}, error);
    return *manifest || fail(error, error->code, "cannot use %s: %s", name, error->text);
}

static bool check_identity(const struct task *task, const Pb__Manifest *manifest, const char *name,
                           struct error *error)
{
    const Pb__Checkpoint *wanted = task->part.checkpoint;
    const Pb__Checkpoint *found = manifest->checkpoint;
    if (manifest->uid != task->job.uid || strcmp(manifest->job, task->job.name) != 0 ||
        manifest->part != task->part.number || found->created_ms != wanted->created_ms ||
        !checkpoint_ref_equal(checkpoint_ref_of(found), checkpoint_ref_of(wanted)))
        return fail(error, ERROR_LOST, "%s belongs to another part or checkpoint", name);
    return true;
}

static bool check_entry(struct hasher *hasher, int directory, const Pb__Entry *entry,
                        struct error *error)
{
    scoped_memory char *path =
        memory_format("%s/%.*s", layout_part(hasher->task->part.number).text, (int)entry->path.len,
                      entry->path.len ? (const char *)entry->path.data : "");
    scoped_fd fd = fs_open_beneath(directory, path);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return unreadable(path, error);
    if (entry->directory ? !S_ISDIR(status.st_mode) : !S_ISREG(status.st_mode))
        return fail(error, ERROR_LOST, "%s was replaced by something else", path);
    if (entry->directory)
        return true;
    if ((uint64_t)status.st_size != entry->bytes)
        return fail(error, ERROR_LOST, "%s has %jd bytes instead of %" PRIu64, path,
                    (intmax_t)status.st_size, entry->bytes);

    if (!hasher_add_file(hasher, fd, 0, entry->bytes))
        return unreadable(path, error);
    checksum sum = hasher_finish(hasher);
    if (entry->checksum.len != sizeof sum || memcmp(&sum, entry->checksum.data, sizeof sum) != 0)
        return fail(error, ERROR_LOST, "%s has the wrong checksum", path);
    return true;
}

static bool check_files(struct task *task, int directory, const Pb__Manifest *manifest,
                        struct error *error)
{
    struct layout_name name = layout_part(task->part.number);
    scoped_fd part = fs_open_dir(directory, name.text);
    if (part < 0)
        return unreadable(name.text, error);
    scoped_hasher hasher = hasher_make(task);
    for (size_t i = 0; i < manifest->n_entries; i++)
        if (!check_entry(&hasher, directory, manifest->entries[i], error))
            return false;
    return true;
}

bool store_verify_part(const struct store *store, struct task *task, struct error *error)
{
    scoped_fd directory =
        store_open_checkpoint(store, &task->job, checkpoint_ref_of(task->part.checkpoint));
    if (directory < 0)
        return unreadable("its directory", error);
    struct layout_name name = layout_manifest(task->part.number);
    Pb__Manifest *manifest = NULL;
    bool whole = read_manifest(directory, name.text, &manifest, error) &&
                 check_identity(task, manifest, name.text, error) &&
                 check_files(task, directory, manifest, error);
    message_free(manifest);
    return whole;
}
