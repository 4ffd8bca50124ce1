/*
 * All that was written is synced, then renamed into place, and then the directory is synced. Some
 * formats write files beside the path that they are given, so every entry is published, and those
 * that readers look for first go last.
 */
#include "client/lib/paths/pending_output.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "client/lib/base/files.h"
#include "common/scope.h"
#include "common/text.h"

#define OWNER_FORMAT ".epochd-%016" PRIx64 "-"
#define LAUNCH_FORMAT OWNER_FORMAT "%016" PRIx64 "-"

static void cut_to_parent(char *path)
{
    char *slash = strrchr(path, '/');
    slash[slash == path] = '\0';
}

bool pending_output_plan(struct pending_output *pending, const struct filled_template *filled,
                         struct error *error)
{
    *pending = (struct pending_output){0};
    char *target = pending->target;
    /* The program may change its directory before it has finished writing. */
    if (filled->path[0] == '/')
        text_copy(target, PATH_MAX, filled->path);
    else if (!getcwd(target, PATH_MAX) || !files_join(target, target, filled->path))
        return fail_errno(error, "cannot use the path %s", filled->path);
    size_t fixed_length = strlen(target) - strlen(filled->path) + filled->fixed_length;
    for (size_t length = strlen(target); length > 1 && target[length - 1] == '/'; length--) {
        target[length - 1] = '\0';
        pending->is_directory = true;
    }
    const char *name = files_name(target);
    if (!filled->path[0] || !*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return fail(error, ERROR_INVALID, "the path \"%s\" does not end in a name", filled->path);
    text_format(pending->base, PATH_MAX, "%.*s", (int)fixed_length, target);
    cut_to_parent(pending->base);
    return true;
}

static void remove_leftovers(const char *base, const char *owner_prefix, const char *launch_prefix)
{
    DIR *listing = opendir(base);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        char path[PATH_MAX];
        if (text_after(owner_prefix, entry->d_name) && !text_after(launch_prefix, entry->d_name) &&
            files_join(path, base, entry->d_name))
            files_remove(path);
    }
    if (listing)
        closedir(listing);
}

bool pending_output_make_path(struct pending_output *pending, struct error *error)
{
    return (files_join(pending->path, pending->directory, files_name(pending->target)) &&
            (!pending->is_directory || mkdir(pending->path, ACCESSPERMS) == 0)) ||
           fail_errno(error, "cannot make a place for %s", pending->target);
}

bool pending_output_open(struct pending_output *pending, const char *owner, uint64_t launch,
                         struct error *error)
{
    uint64_t tag = XXH3_64bits_withSeed(owner, strlen(owner), geteuid());
    char owner_prefix[64];
    char name[64];
    text_format(owner_prefix, sizeof owner_prefix, OWNER_FORMAT, tag);
    text_format(name, sizeof name, LAUNCH_FORMAT, tag, launch);
    remove_leftovers(pending->base, owner_prefix, name);

    char directory[PATH_MAX];
    text_append(name, sizeof name, "XXXXXX");
    if (!files_make_path(pending->base) || !files_join(directory, pending->base, name) ||
        !mkdtemp(directory))
        return fail_errno(error, "cannot write in %s", pending->base);
    text_copy(pending->directory, PATH_MAX, directory);
    return pending_output_make_path(pending, error);
}

/* Either way, the old directory ends up in the temporary directory, and goes with that. */
static bool replace_directory(const struct pending_output *pending, const char *from,
                              const char *to)
{
    if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_EXCHANGE) == 0)
        return true;
    /* NFS cannot exchange, so there the name is briefly missing. */
    char old[PATH_MAX];
    if (errno != EINVAL || !files_join(old, pending->directory, "XXXXXX") || !mkdtemp(old) ||
        rename(to, old) < 0)
        return false;
    if (rename(from, to) == 0)
        return true;
    int errnum = errno;
    rename(old, to);
    errno = errnum;
    return false;
}

static bool publish_entry(const struct pending_output *pending, const char *parent,
                          const char *name)
{
    char from[PATH_MAX];
    char to[PATH_MAX];
    if (!files_join(from, pending->directory, name) || !files_join(to, parent, name))
        return false;
    return rename(from, to) == 0 ||
           ((errno == ENOTEMPTY || errno == EEXIST) && replace_directory(pending, from, to));
}

/* TensorFlow's state file names a checkpoint, whose index names its data. */
enum publish_order {
    ORDER_DATA,
    ORDER_INDEX,
    ORDER_TARGET,
    ORDER_STATE_FILE,
};

static enum publish_order order_of(const char *name, const char *target_name)
{
    const char *extension = strrchr(name, '.');
    if (strcmp(name, "checkpoint") == 0)
        return ORDER_STATE_FILE;
    if (strcmp(name, target_name) == 0)
        return ORDER_TARGET;
    return extension && strcmp(extension, ".index") == 0 ? ORDER_INDEX : ORDER_DATA;
}

bool pending_output_publish(struct pending_output *pending, struct error *error)
{
    char parent[PATH_MAX];
    text_copy(parent, sizeof parent, pending->target);
    cut_to_parent(parent);
    scoped_memory struct dirent **entries = NULL;
    int count = scandir(pending->directory, &entries, files_is_entry, NULL);
    if (count < 0)
        return fail_errno(error, "cannot publish %s from %s", pending->target, pending->directory);
    if (count == 0) {
        pending_output_remove(pending);
        return fail(error, ERROR_INVALID, "nothing was written for %s", pending->target);
    }

    bool published = files_sync_tree(pending->directory) && files_make_path(parent);
    for (enum publish_order order = ORDER_DATA; order <= ORDER_STATE_FILE; order++)
        for (int i = 0; published && i < count; i++)
            if (order_of(entries[i]->d_name, files_name(pending->target)) == order)
                published = publish_entry(pending, parent, entries[i]->d_name);
    if (published && files_sync(parent))
        pending_output_remove(pending);
    else
        published =
            fail_errno(error, "cannot publish %s from %s", pending->target, pending->directory);
    while (count > 0)
        free(entries[--count]);
    return published;
}

void pending_output_remove(struct pending_output *pending)
{
    files_remove(pending->directory);
    pending->directory[0] = '\0';
}
