#include "daemon/io/fs.h"

#include <dirent.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>

#include "common/io.h"
#include "common/text.h"

enum {
    /* Deeper directories are moved up to be removed, which bounds the stack and descriptors. */
    REMOVAL_DEPTH = 32,
    /* A dead worker's child may still be adding files. */
    REMOVAL_PASSES = 8,
    /* Names held at once, for each level. A worker can make any number. */
    REMOVAL_BATCH = 16 * 1024,
    SYNC_STEP_BYTES = 8 * 1024 * 1024,
};

static int open_at(int dir, const char *name, int flags, mode_t mode)
{
    return dir == -1 ? -1 : openat(dir, name, flags | O_NOFOLLOW | O_CLOEXEC | O_NOCTTY, mode);
}

int fs_open_dir(int dir, const char *name)
{
    return open_at(dir, name, O_RDONLY | O_DIRECTORY, 0);
}

int fs_open_file(int dir, const char *name)
{
    return open_at(dir, name, O_RDONLY | O_NONBLOCK, 0);
}

int fs_open_beneath(int dir, const char *path)
{
    size_t length = strcspn(path, "/");
    scoped_memory char *first = memory_require(strndup(path, length));
    if (strcmp(first, "..") == 0) {
        errno = ENOENT;
        return -1;
    }
    if (!path[length])
        return fs_open_file(dir, first);
    scoped_fd inner = fs_open_dir(dir, first);
    return inner < 0 ? -1 : fs_open_beneath(inner, path + length + 1);
}

int fs_ensure_dir(int dir, const char *name, mode_t mode)
{
    int fd = fs_open_dir(dir, name);
    if (fd >= 0 || dir == -1 || errno != ENOENT)
        return fd;
    return mkdirat(dir, name, mode) == 0 || errno == EEXIST ? fs_open_dir(dir, name) : -1;
}

int fs_make_parent(int dir, const char *path, const char **name)
{
    scoped_fd parent = fs_open_dir(dir, ".");
    for (*name = path; parent >= 0;) {
        size_t length = strcspn(*name, "/");
        scoped_memory char *first = memory_require(strndup(*name, length));
        if (strcmp(first, "..") == 0) {
            errno = ENOENT;
            return -1;
        }
        if (!(*name)[length])
            break;
        scoped_fd outer = parent;
        parent = fs_ensure_dir(outer, first, FS_PRIVATE_DIR);
        *name += length + 1;
    }
    return scope_take_fd(&parent);
}

int fs_create_file(int dir, const char *name, mode_t mode)
{
    return open_at(dir, name, O_WRONLY | O_CREAT | O_EXCL, mode);
}

int fs_open_forcibly(int dir, const char *name)
{
    int fd = fs_open_file(dir, name);
    if (fd >= 0 || errno != EACCES)
        return fd;
    /* Only a daemon without privileges gets here, so a race on the name gains nobody anything. */
    struct stat status;
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    mode_t needed = S_ISDIR(status.st_mode) ? S_IRWXU : S_IRUSR;
    if (fchmodat(dir, name, (status.st_mode & ACCESSPERMS) | needed, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return fs_open_file(dir, name);
}

bool fs_unlock_dir(int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return false;
    if (!S_ISDIR(status.st_mode) || (status.st_mode & S_IRWXU) == S_IRWXU)
        return true;
    return fchmod(fd, (status.st_mode & ACCESSPERMS) | S_IRWXU) == 0;
}

bool fs_give_to(int fd, uid_t uid)
{
    struct stat status;
    return fstat(fd, &status) == 0 && (status.st_uid == uid || fchown(fd, uid, (gid_t)-1) == 0);
}

bool fs_list(int dir, size_t most, struct names *names)
{
    scoped_fd fd = fs_open_dir(dir, ".");
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    if (!stream)
        return false;
    scope_take_fd(&fd);

    int errnum = 0;
    while (names->count < most) {
        errno = 0;
        const struct dirent *entry = readdir(stream);
        errnum = entry ? 0 : errno;
        if (!entry)
            break;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            names_add(names, entry->d_name);
    }
    closedir(stream);
    errno = errnum;
    return errnum == 0;
}

bool fs_read_file(int dir, const char *name, size_t most_bytes, struct blob *contents)
{
    *contents = (struct blob){0};
    scoped_fd fd = fs_open_file(dir, name);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return false;
    size_t size = (size_t)status.st_size;
    if (!S_ISREG(status.st_mode) || size > most_bytes) {
        errno = EBADMSG;
        return false;
    }
    uint8_t *bytes = memory_zeroed(size, 1);
    if (!io_read_all_at(fd, bytes, size, 0)) {
        free(bytes);
        return false;
    }
    *contents = (struct blob){bytes, size};
    return true;
}

bool fs_write_synced(int dir, const char *name, mode_t mode, struct blob contents)
{
    scoped_fd fd = fs_create_file(dir, name, mode);
    return fd >= 0 && io_write_all(fd, contents.data, contents.size) && fsync(fd) == 0;
}

bool fs_replace(int dir, const char *name, const char *draft, mode_t mode, struct blob contents)
{
    if (dir == -1 || !fs_remove_tree(dir, draft))
        return false;
    if (fs_write_synced(dir, draft, mode, contents) && renameat(dir, draft, dir, name) == 0)
        return fsync(dir) == 0;
    int errnum = errno;
    unlinkat(dir, draft, 0);
    errno = errnum;
    return false;
}

bool fs_make_room(int fd, uint64_t size)
{
    fcntl(fd, F_SETFL, O_DIRECT);
    return size == 0 || fallocate(fd, 0, 0, (off_t)size) == 0 || errno == EOPNOTSUPP;
}

bool fs_sync_stepwise(int fd, uint64_t size, atomic_uint_fast64_t *progress)
{
    for (uint64_t offset = 0; offset + SYNC_STEP_BYTES < size; offset += SYNC_STEP_BYTES) {
        if (sync_file_range(fd, (off_t)offset, SYNC_STEP_BYTES, SYNC_FILE_RANGE_WAIT_BEFORE) < 0)
            return false;
        ++*progress;
    }
    ++*progress;
    return fsync(fd) == 0;
}

bool fs_make_path(const char *path, mode_t mode)
{
    if (access(path, F_OK) == 0)
        return true;
    scoped_memory char *copy = memory_copy_text(path);
    const char *parent = dirname(copy);
    if (errno != ENOENT || strcmp(parent, path) == 0 || !fs_make_path(parent, FS_PUBLIC_DIR))
        return false;
    if (mkdir(path, mode) < 0 && errno != EEXIST)
        return false;
    scoped_fd fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 && fsync(fd) == 0;
}

struct removal {
    int top;
    unsigned moved_up;
    atomic_uint_fast64_t *progress;
};

static bool remove_entry(struct removal *removal, int dir, const char *name, unsigned depth);

static bool remove_contents(struct removal *removal, int fd, unsigned depth)
{
    for (bool more = true; more;) {
        scoped_names names = {0};
        if (!fs_list(fd, REMOVAL_BATCH, &names))
            return false;
        for (size_t i = 0; i < names.count; i++)
            if (!remove_entry(removal, fd, names.items[i], depth + 1))
                return false;
        more = names.count == REMOVAL_BATCH;
    }
    return true;
}

static bool move_up(struct removal *removal, int dir, const char *name)
{
    char new_name[32];
    text_format(new_name, sizeof new_name, ".epochd-deep-%u", removal->moved_up++);
    return renameat(dir, name, removal->top, new_name) == 0;
}

static bool remove_entry(struct removal *removal, int dir, const char *name, unsigned depth)
{
    ++*removal->progress;
    if (unlinkat(dir, name, 0) == 0 || errno == ENOENT)
        return true;
    if (errno != EISDIR)
        return false;

    /* A mount point fails here with EBUSY, before we have looked inside. */
    for (unsigned pass = 0; unlinkat(dir, name, AT_REMOVEDIR) < 0; pass++) {
        if (errno != ENOTEMPTY || pass == REMOVAL_PASSES + (depth == 0 ? removal->moved_up : 0))
            return errno == ENOENT;
        scoped_fd fd = fs_open_forcibly(dir, name);
        if (fd < 0 || !fs_unlock_dir(fd))
            return errno == ENOENT;
        if (depth == REMOVAL_DEPTH)
            return move_up(removal, dir, name);
        if (depth == 0)
            removal->top = fd;
        if (!remove_contents(removal, fd, depth))
            return errno == ENOENT;
    }
    return true;
}

bool fs_remove_tree_stepwise(int dir, const char *name, atomic_uint_fast64_t *progress)
{
    return remove_entry(&(struct removal){.top = -1, .progress = progress}, dir, name, 0);
}

bool fs_remove_tree(int dir, const char *name)
{
    atomic_uint_fast64_t unwatched = 0;
    return fs_remove_tree_stepwise(dir, name, &unwatched);
}
