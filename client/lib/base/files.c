#include "client/lib/base/files.h"

#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/io.h"
#include "common/scope.h"
#include "common/text.h"

enum {
    OPEN_DIRECTORIES = 16
};

bool files_join(char path[PATH_MAX], const char *directory, const char *name)
{
    if (strlen(directory) + 1 + strlen(name) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    if (path != directory)
        text_copy(path, PATH_MAX, directory);
    bool needs_slash = *path && *name && path[strlen(path) - 1] != '/';
    text_append(path, PATH_MAX, "%s%s", needs_slash ? "/" : "", name);
    return true;
}

const char *files_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

int files_is_entry(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

char *files_read(const char *path, size_t max_bytes, size_t *size, struct error *error)
{
    scoped_fd fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    bool found = fd >= 0 && fstat(fd, &status) == 0;
    *size = found ? (size_t)status.st_size : 0;
    if (*size > max_bytes) {
        error_set(error, ERROR_INVALID, "%s has %zu bytes; the limit is %zu", path, *size,
                  max_bytes);
        return NULL;
    }
    char *contents = found ? calloc(*size + 1, 1) : NULL;
    if (contents && io_read_all_at(fd, contents, *size, 0))
        return contents;
    error_set_system(error, errno, "cannot read %s", path);
    free(contents);
    return NULL;
}

bool files_make_scratch(char path[PATH_MAX])
{
    const char *temp = getenv("TMPDIR");
    return files_join(path, temp && *temp ? temp : P_tmpdir, "epochd-XXXXXX") && mkdtemp(path);
}

bool files_sync(const char *path)
{
    scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && fsync(fd) == 0;
}

bool files_make_path(const char *path)
{
    if (access(path, F_OK) == 0)
        return true;
    scoped_memory char *copy = errno == ENOENT ? strdup(path) : NULL;
    const char *parent = copy ? dirname(copy) : path;
    return strcmp(parent, path) != 0 && files_make_path(parent) &&
           (mkdir(path, ACCESSPERMS) == 0 || errno == EEXIST) && files_sync(parent);
}

static int sync_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)place;
    bool has_contents = kind == FTW_NS || S_ISREG(status->st_mode) || S_ISDIR(status->st_mode);
    return !has_contents || files_sync(path) ? 0 : -1;
}

bool files_sync_tree(const char *path)
{
    return nftw(path, sync_entry, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS) == 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    remove(path);
    return 0;
}

void files_remove(const char *path)
{
    if (*path)
        nftw(path, remove_entry, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
