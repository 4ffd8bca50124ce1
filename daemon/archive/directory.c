/*
 * It has the layout of a store, so the store's code does the work. A task does it all through one
 * descriptor, which is also how it has checked the archive's identity. So a mount may come or go at
 * any moment.
 */
#include "daemon/archive/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/archive/backend.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/io/fs.h"
#include "daemon/io/mounts.h"
#include "daemon/model/task.h"
#include "daemon/store/checkpoints.h"
#include "daemon/store/directories.h"
#include "daemon/store/index.h"
#include "daemon/store/read.h"
#include "daemon/store/receive.h"
#include "daemon/store/scan.h"
#include "daemon/store/store.h"

struct directory {
    struct archive_handle handle;
    struct store store;
};

static struct store *store_of(struct archive_handle *handle)
{
    return &container_of(handle, struct directory, handle)->store;
}

/* As a directory is set up for a group anywhere: it may write, and new files inherit it. */
static bool is_for_group(int fd)
{
    struct stat info;
    return fstat(fd, &info) == 0 && (info.st_mode & S_ISGID) && (info.st_mode & S_IWGRP);
}

static struct archive_handle *open_directory(const struct archive *archive, struct task *task,
                                             struct error *error)
{
    (void)task;
    int fd = open(archive->address, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) {
        error_set_system(error, errno, "cannot open the archive %s", archive->address);
        return NULL;
    }
    struct directory *directory = memory_new(struct directory);
    directory->handle.archive = archive;
    directory->store = (struct store){.path = (char *)archive->address,
                                      .fd = fd,
                                      .node = archive->store->node,
                                      .is_archive = true,
                                      .is_shared = is_for_group(fd),
                                      .scrub_throttle = archive->store->scrub_throttle};
    return &directory->handle;
}

static void close_directory(struct archive_handle *handle)
{
    close(store_of(handle)->fd);
    free(container_of(handle, struct directory, handle));
}

static bool check_mounted(const struct archive *archive, struct error *error)
{
    return mounts_check(archive->address, "the archive", error);
}

static bool is_volatile(struct archive_handle *handle)
{
    return mounts_is_volatile(store_of(handle)->fd);
}

static bool get(struct archive_handle *handle, const char *path, size_t most_bytes,
                struct blob *contents, struct error *error)
{
    const struct store *store = store_of(handle);
    *contents = (struct blob){0};
    return fs_read_file(store->fd, path, most_bytes, contents) || errno == ENOENT ||
           fail_errno(error, "cannot read %s/%s", store->path, path);
}

static bool put(struct archive_handle *handle, const char *path, struct blob contents,
                struct error *error)
{
    const struct store *store = store_of(handle);
    const char *slash = strchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    scoped_memory char *parent = slash ? memory_format("%.*s", (int)(slash - path), path) : NULL;
    scoped_fd inner =
        parent ? fs_ensure_dir(store->fd, parent, store_mode(store, FS_PUBLIC_DIR)) : -1;
    int directory = parent ? inner : store->fd;
    scoped_memory char *draft = store_draft_name(store, name);
    /* An empty file cannot be torn, and a draft's name would pass for a lease. */
    bool written = contents.size
                       ? fs_replace(directory, name, draft, 0644, contents)
                       : (fs_write_synced(directory, name, 0444, contents) || errno == EEXIST) &&
                             fsync(directory) == 0;
    return (written && (!parent || fsync(store->fd) == 0)) ||
           fail_errno(error, "cannot write %s/%s", store->path, path);
}

static bool remove_file(struct archive_handle *handle, const char *path, struct error *error)
{
    const struct store *store = store_of(handle);
    const char *slash = strchr(path, '/');
    scoped_memory char *parent = slash ? memory_format("%.*s", (int)(slash - path), path) : NULL;
    scoped_fd fd = fs_open_dir(store->fd, parent ? parent : ".");
    return (fd >= 0 && unlinkat(fd, slash ? slash + 1 : path, 0) == 0) || errno == ENOENT ||
           fail_errno(error, "cannot remove %s/%s", store->path, path);
}

static bool list(struct archive_handle *handle, const char *directory, size_t most,
                 struct names *names, struct error *error)
{
    const struct store *store = store_of(handle);
    scoped_fd fd = fs_open_dir(store->fd, *directory ? directory : ".");
    return fs_list(fd, most, names) || errno == ENOENT ||
           fail_errno(error, "cannot list %s/%s", store->path, directory);
}

static bool copy_part(const struct store *from, const struct store *to, struct task *task,
                      struct error *error)
{
    scoped_reader reader;
    return part_reader_open(&reader, from, task, error) &&
           part_receive(to, task, &reader.source, error);
}

static bool perform(struct archive_handle *handle, struct task *task, struct error *error)
{
    const struct store *archive = store_of(handle);
    switch (task->kind) {
    case TASK_ARCHIVE_UPLOAD:
        return copy_part(handle->archive->store, archive, task, error);
    case TASK_ARCHIVE_DOWNLOAD:
        return copy_part(archive, handle->archive->store, task, error);
    case TASK_ARCHIVE_VERIFY:
    case TASK_ARCHIVE_SCRUB:
        return store_verify_part(archive, task, error);
    case TASK_ARCHIVE_WRITE_INDEX:
        return store_write_index(archive, task, error);
    case TASK_ARCHIVE_REMOVE:
        return store_remove_checkpoint(archive, task, error);
    case TASK_ARCHIVE_SCAN_JOB:
        return store_scan_job(archive, task, error);
    default:
        return store_inventory(archive, task, error);
    }
}

const struct archive_backend directory_backend = {
    .open = open_directory,
    .close = close_directory,
    .check_address = check_mounted,
    .is_volatile = is_volatile,
    .get = get,
    .put = put,
    .list = list,
    .remove = remove_file,
    .perform = perform,
};
