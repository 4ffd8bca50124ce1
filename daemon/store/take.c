/*
 * Takes a directory by renaming it, which moves no bytes, and by taking over all in it from the top
 * down, so that a worker which is still inside can change nothing behind the walk. A file that
 * could still change, through another link or an open descriptor, is replaced by a copy. Nothing is
 * synced here, since the worker is waiting. On failure the core has both places removed.
 */
#include "daemon/store/take.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/io/fs.h"
#include "daemon/model/disk_limits.h"
#include "daemon/model/layout.h"
#include "daemon/model/task.h"
#include "daemon/store/directories.h"
#include "daemon/store/space.h"
#include "daemon/store/store.h"
#include "daemon/store/usage.h"
#include "daemon/store/walk.h"

enum {
    COPY_CHUNK_BYTES = 16 * 1024 * 1024
};

struct taking {
    const struct store *store;
    struct task *task;
    struct taken_dir *dir;
    int temp;
};

/* The kernel grants a read lease only if nobody has the file open, or mapped, for writing. */
static bool may_have_writer(int fd)
{
    return fcntl(fd, F_SETLEASE, F_RDLCK) < 0 || fcntl(fd, F_SETLEASE, F_UNLCK) < 0;
}

static bool copy_bytes(struct task *task, int from, int to, off_t size)
{
    while (size > 0) {
        size_t wanted = size < COPY_CHUNK_BYTES ? (size_t)size : COPY_CHUNK_BYTES;
        ssize_t count = copy_file_range(from, NULL, to, NULL, wanted, 0);
        if (count <= 0)
            return count == 0;
        size -= count;
        task->progress++;
    }
    return true;
}

static bool copy_over(const struct taking *taking, const struct walk_entry *entry)
{
    scoped_memory char *name = memory_format("%s.copy", taking->dir->name.text);
    const struct stat *status = &entry->status;
    scoped_fd copy = fs_create_file(taking->temp, name, S_IRUSR);
    return copy >= 0 && copy_bytes(taking->task, entry->fd, copy, status->st_size) &&
           futimens(copy, (struct timespec[]){status->st_atim, status->st_mtim}) == 0 &&
           fchmod(copy, read_only(status->st_mode)) == 0 &&
           renameat(taking->temp, name, entry->dir, entry->name) == 0;
}

/* A file that is sparse, or has many links, takes more room once it is copied. */
static bool replace_with_copy(const struct taking *taking, const struct walk_entry *entry,
                              struct error *error)
{
    return store_check_reserve(taking->store, taking->task, (uint64_t)entry->status.st_size,
                               error) &&
           (copy_over(taking, entry) ||
            fail_errno(error, "cannot copy \"%s\", which is linked or still open", entry->path));
}

static bool hand_to(const struct walk_entry *entry, uid_t owner, mode_t mode, struct error *error)
{
    return (fs_give_to(entry->fd, owner) && fchmod(entry->fd, mode) == 0) ||
           fail_errno(error, "cannot take over \"%s\"", *entry->path ? entry->path : ".");
}

static bool may_change(int fd)
{
    struct stat status;
    return fstat(fd, &status) < 0 || status.st_nlink > 1 || may_have_writer(fd);
}

/* One with a link outside the store is not ours to touch, even if it has only just got that. */
static bool take_file(const struct taking *taking, const struct walk_entry *entry,
                      struct error *error)
{
    const struct stat *before = &entry->status;
    if (may_change(entry->fd))
        return replace_with_copy(taking, entry, error);
    if (!hand_to(entry, geteuid(), read_only(before->st_mode), error))
        return false;
    return !may_change(entry->fd) ||
           (hand_to(entry, before->st_uid, before->st_mode & ACCESSPERMS, error) &&
            replace_with_copy(taking, entry, error));
}

/* What is stored is left out, since some of it may be pruned before this save's turn. */
static bool check_quota(const struct task *task, struct error *error)
{
    uint64_t main_bytes = task->take.main.discard ? 0 : task->take.main.disk_bytes;
    return disk_limits_check_quota(&task->limits, task->job.uid, task->take.waiting_bytes,
                                   main_bytes + task->take.shard.disk_bytes, error);
}

static bool take_entry(void *context, const struct walk_entry *entry, struct error *error)
{
    const struct taking *taking = context;
    struct taken_dir *dir = taking->dir;
    taking->task->progress++;
    bool is_file = S_ISREG(entry->status.st_mode);
    if (*entry->path) {
        dir->empty = false;
        dir->disk_bytes += usage_of_file(is_file ? (uint64_t)entry->status.st_size : 0);
    }
    if (is_file && dir->files.count < TAKE_LISTED_FILES)
        names_add(&dir->files, entry->path);
    if (dir->discard)
        return dir->files.count < TAKE_LISTED_FILES;
    return check_quota(taking->task, error) &&
           (is_file ? take_file(taking, entry, error)
                    : hand_to(entry, geteuid(), FS_PUBLIC_DIR, error));
}

static bool move_out_of_reach(int work, int temp, const char *name)
{
    if (renameat(work, name, temp, name) == 0)
        return true;
    if (errno != EACCES)
        return false;
    scoped_fd fd = fs_open_forcibly(work, name);
    return fd >= 0 && fs_unlock_dir(fd) && renameat(work, name, temp, name) == 0;
}

static bool take_dir(struct taking *taking, int work, struct error *error)
{
    struct taken_dir *dir = taking->dir;
    int temp = taking->temp;
    const char *name = dir->name.text;
    if (!*name)
        return true;
    dir->empty = true;
    if (!move_out_of_reach(work, temp, name) && !dir->discard)
        return errno == ENOENT ? fail(error, ERROR_INVALID,
                                      "the directory to save is gone; write inside it, and leave "
                                      "it in place")
                               : fail_errno(error, "cannot take the directory to save");
    struct stat status;
    if (!dir->discard && fstatat(temp, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        store_is_stub(&status))
        return fail(error, ERROR_NO_SPACE,
                    "its files were removed while they were being written, since they passed the "
                    "quota; remove checkpoints with `epochctl rm`, or ask for a larger user-disk");
    return walk(temp, name, taking->task->job.uid, take_entry, taking, error) || dir->discard;
}

bool store_take(const struct store *store, struct task *task, struct error *error)
{
    scoped_fd work = store_open_area(store, task->job.uid, LAYOUT_WORK);
    scoped_fd temp = work < 0 ? -1 : store_open_area(store, task->job.uid, LAYOUT_TEMP);
    if (temp < 0)
        return fail_errno(error, "cannot open the worker's place in %s", store->path);
    return take_dir(&(struct taking){store, task, &task->take.main, temp}, work, error) &&
           take_dir(&(struct taking){store, task, &task->take.shard, temp}, work, error) &&
           store_measure_space(store, &task->take.space, error);
}
