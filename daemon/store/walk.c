#include "daemon/store/walk.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/io/fs.h"
#include "proto/limits.h"

struct walker {
    uid_t uid;
    walk_visitor *visit;
    void *context;
    size_t entries, path_bytes;
    uint64_t bytes;
};

static const char *shown(const struct walk_entry *entry)
{
    return *entry->path ? entry->path : ".";
}

static const char *name_of_kind(mode_t mode)
{
    if (S_ISLNK(mode))
        return "a symbolic link";
    if (S_ISFIFO(mode))
        return "a FIFO";
    return S_ISSOCK(mode) ? "a socket" : "a device";
}

static bool check_status(const struct walker *walker, const struct walk_entry *entry,
                         struct error *error)
{
    mode_t mode = entry->status.st_mode;
    if (!*entry->path && !S_ISDIR(mode))
        return fail(error, ERROR_INVALID,
                    "the directory to save was replaced by something else; write inside it");
    if (!S_ISDIR(mode) && !S_ISREG(mode))
        return fail(error, ERROR_INVALID,
                    "\"%s\" is %s; a checkpoint holds only regular files and directories, so save "
                    "the data itself",
                    shown(entry), name_of_kind(mode));
    if (entry->status.st_uid != walker->uid)
        return fail(error, ERROR_INVALID,
                    "\"%s\" belongs to uid %u, not to the worker's %u; save a copy of it",
                    shown(entry), entry->status.st_uid, walker->uid);
    return true;
}

/* As soon as they are listed, so that too many are refused before any of them is opened. */
static bool count_names(struct walker *walker, const struct walk_entry *directory,
                        const struct names *names, struct error *error)
{
    size_t prefix_bytes = *directory->path ? strlen(directory->path) + 1 : 0;
    walker->entries += names->count;
    for (size_t i = 0; i < names->count; i++)
        walker->path_bytes += prefix_bytes + strlen(names->items[i]);
    if (walker->entries > LIMIT_PART_ENTRIES)
        return fail(error, ERROR_INVALID,
                    "there are more than %d files and directories; pack them in an archive",
                    LIMIT_PART_ENTRIES);
    if (walker->path_bytes > LIMIT_PART_ALL_PATHS_BYTES)
        return fail(error, ERROR_INVALID,
                    "the paths take more than %d bytes in all; shorten them, or pack the files in "
                    "an archive",
                    LIMIT_PART_ALL_PATHS_BYTES);
    return true;
}

static bool count_bytes(struct walker *walker, const struct walk_entry *entry, struct error *error)
{
    walker->bytes += S_ISREG(entry->status.st_mode) ? (uint64_t)entry->status.st_size : 0;
    return walker->bytes <= LIMIT_PART_BYTES ||
           fail(error, ERROR_INVALID,
                "with \"%s\" the files have more than %d TiB; spread them over the ranks' shards",
                entry->path, LIMIT_PART_TEBIBYTES);
}

static bool check_path(const char *path, unsigned depth, struct error *error)
{
    if (depth > LIMIT_PART_DEPTH)
        return fail(error, ERROR_INVALID, "a path is more than %d levels deep; shorten \"%s\"",
                    LIMIT_PART_DEPTH, path);
    if (strlen(path) > LIMIT_PART_PATH_BYTES)
        return fail(error, ERROR_INVALID, "a path is more than %d bytes long; shorten \"%s\"",
                    LIMIT_PART_PATH_BYTES, path);
    return true;
}

static bool walk_entry(struct walker *walker, struct walk_entry entry, unsigned depth,
                       struct error *error);

static bool walk_contents(struct walker *walker, const struct walk_entry *directory, unsigned depth,
                          struct error *error)
{
    scoped_names names = {0};
    if (!fs_unlock_dir(directory->fd) ||
        !fs_list(directory->fd, LIMIT_PART_ENTRIES - walker->entries + 1, &names))
        return fail_errno(error, "cannot list \"%s\"", shown(directory));
    if (!count_names(walker, directory, &names, error))
        return false;
    for (size_t i = 0; i < names.count; i++) {
        scoped_memory char *path =
            memory_format("%s%s%s", directory->path, depth ? "/" : "", names.items[i]);
        struct walk_entry entry = {.dir = directory->fd, .name = names.items[i], .path = path};
        if (!check_path(path, depth + 1, error) || !walk_entry(walker, entry, depth + 1, error))
            return false;
    }
    return true;
}

/* Checked by name so that no device is opened, and by descriptor in case the name has changed. */
static bool walk_entry(struct walker *walker, struct walk_entry entry, unsigned depth,
                       struct error *error)
{
    if (fstatat(entry.dir, entry.name, &entry.status, AT_SYMLINK_NOFOLLOW) < 0)
        return fail_errno(error, "cannot examine \"%s\"", shown(&entry));
    if (!check_status(walker, &entry, error))
        return false;
    scoped_fd fd = fs_open_forcibly(entry.dir, entry.name);
    entry.fd = fd;
    if (fd < 0 || fstat(fd, &entry.status) < 0)
        return fail_errno(error, "cannot open \"%s\"", shown(&entry));
    if (!check_status(walker, &entry, error) || !count_bytes(walker, &entry, error))
        return false;
    return walker->visit(walker->context, &entry, error) &&
           (!S_ISDIR(entry.status.st_mode) || walk_contents(walker, &entry, depth, error));
}

bool walk(int dir, const char *name, uid_t uid, walk_visitor *visit, void *context,
          struct error *error)
{
    struct walker walker = {.uid = uid, .visit = visit, .context = context};
    return walk_entry(&walker, (struct walk_entry){.dir = dir, .name = name, .path = ""}, 0, error);
}
