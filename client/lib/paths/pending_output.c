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
#define RUN_FORMAT OWNER_FORMAT "%016" PRIx64 "-"

static void cut_name(char *path)
{
    char *slash = strrchr(path, '/');
    slash[slash == path] = '\0';
}

bool pending_output_plan(struct pending_output *staging, const struct filled_template *filled,
                         struct error *error)
{
    *staging = (struct pending_output){0};
    char *target = staging->target;
    /* The program may change its directory before it has finished writing. */
    if (filled->path[0] == '/')
        text_copy(target, PATH_MAX, filled->path);
    else if (!getcwd(target, PATH_MAX) || !files_join(target, target, filled->path))
        return fail_errno(error, "cannot use the path %s", filled->path);
    size_t fixed_length = strlen(target) - strlen(filled->path) + filled->fixed_length;
    for (size_t length = strlen(target); length > 1 && target[length - 1] == '/'; length--) {
        target[length - 1] = '\0';
        staging->is_directory = true;
    }
    const char *name = files_name(target);
    if (!filled->path[0] || !*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return fail(error, ERROR_INVALID, "the path \"%s\" does not end in a name", filled->path);
    text_format(staging->home, PATH_MAX, "%.*s", (int)fixed_length, target);
    cut_name(staging->home);
    return true;
}

static void sweep(const char *home, const char *of_owner, const char *of_run)
{
    DIR *listing = opendir(home);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        char path[PATH_MAX];
        if (text_after(of_owner, entry->d_name) && !text_after(of_run, entry->d_name) &&
            files_join(path, home, entry->d_name))
            files_remove(path);
    }
    if (listing)
        closedir(listing);
}

bool pending_output_make_path(struct pending_output *staging, struct error *error)
{
    return (files_join(staging->path, staging->directory, files_name(staging->target)) &&
            (!staging->is_directory || mkdir(staging->path, ACCESSPERMS) == 0)) ||
           fail_errno(error, "cannot make a place for %s", staging->target);
}

bool pending_output_open(struct pending_output *staging, const char *owner, uint64_t run,
                         struct error *error)
{
    uint64_t tag = XXH3_64bits_withSeed(owner, strlen(owner), geteuid());
    char of_owner[64];
    char name[64];
    text_format(of_owner, sizeof of_owner, OWNER_FORMAT, tag);
    text_format(name, sizeof name, RUN_FORMAT, tag, run);
    sweep(staging->home, of_owner, name);

    char directory[PATH_MAX];
    text_append(name, sizeof name, "XXXXXX");
    if (!files_make_path(staging->home) || !files_join(directory, staging->home, name) ||
        !mkdtemp(directory))
        return fail_errno(error, "cannot write in %s", staging->home);
    text_copy(staging->directory, PATH_MAX, directory);
    return pending_output_make_path(staging, error);
}

/* Either way, the old directory ends up in the staging directory, and goes with that. */
static bool replace_directory(const struct pending_output *staging, const char *from,
                              const char *to)
{
    if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_EXCHANGE) == 0)
        return true;
    /* NFS cannot exchange, so there the name is missing for a moment. */
    char old[PATH_MAX];
    if (errno != EINVAL || !files_join(old, staging->directory, "XXXXXX") || !mkdtemp(old) ||
        rename(to, old) < 0)
        return false;
    if (rename(from, to) == 0)
        return true;
    int errnum = errno;
    rename(old, to);
    errno = errnum;
    return false;
}

static bool publish_entry(const struct pending_output *staging, const char *parent,
                          const char *name)
{
    char from[PATH_MAX];
    char to[PATH_MAX];
    if (!files_join(from, staging->directory, name) || !files_join(to, parent, name))
        return false;
    return rename(from, to) == 0 ||
           ((errno == ENOTEMPTY || errno == EEXIST) && replace_directory(staging, from, to));
}

/* TensorFlow's state file names a checkpoint, whose index names its data. */
enum turn {
    TURN_DATA,
    TURN_INDEX,
    TURN_TARGET,
    TURN_STATE_FILE,
};

static enum turn turn_of(const char *name, const char *target_name)
{
    const char *extension = strrchr(name, '.');
    if (strcmp(name, "checkpoint") == 0)
        return TURN_STATE_FILE;
    if (strcmp(name, target_name) == 0)
        return TURN_TARGET;
    return extension && strcmp(extension, ".index") == 0 ? TURN_INDEX : TURN_DATA;
}

bool pending_output_publish(struct pending_output *staging, struct error *error)
{
    char parent[PATH_MAX];
    text_copy(parent, sizeof parent, staging->target);
    cut_name(parent);
    scoped_memory struct dirent **entries = NULL;
    int count = scandir(staging->directory, &entries, files_is_entry, NULL);
    if (count < 0)
        return fail_errno(error, "cannot publish %s from %s", staging->target, staging->directory);
    if (count == 0) {
        pending_output_remove(staging);
        return fail(error, ERROR_INVALID, "nothing was written for %s", staging->target);
    }

    bool published = files_sync_tree(staging->directory) && files_make_path(parent);
    for (enum turn turn = TURN_DATA; turn <= TURN_STATE_FILE; turn++)
        for (int i = 0; published && i < count; i++)
            if (turn_of(entries[i]->d_name, files_name(staging->target)) == turn)
                published = publish_entry(staging, parent, entries[i]->d_name);
    if (published && files_sync(parent))
        pending_output_remove(staging);
    else
        published =
            fail_errno(error, "cannot publish %s from %s", staging->target, staging->directory);
    while (count > 0)
        free(entries[--count]);
    return published;
}

void pending_output_remove(struct pending_output *staging)
{
    files_remove(staging->directory);
    staging->directory[0] = '\0';
}
