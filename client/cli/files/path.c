#include "client/cli/files/path.h"

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/lib/base/files.h"
#include "common/rules.h"
#include "common/scope.h"

json_t *path_list(const char *directory, struct error *error)
{
    scoped_memory struct dirent **entries = NULL;
    int count = scandir(directory, &entries, files_is_entry, versionsort);
    if (count < 0) {
        error_set_system(error, errno, "cannot list %s", directory);
        return NULL;
    }
    json_auto_t *names = json_array();
    for (int i = 0; i < count; i++) {
        json_array_append_new(names, json_string_nocheck(entries[i]->d_name));
        free(entries[i]);
    }
    return rules_check_count((uint64_t)count, LIMIT_DIRECTORY_ENTRIES, "entries in a directory",
                             error)
               ? json_incref(names)
               : NULL;
}

bool path_exists(const char *directory, const char *name)
{
    char path[PATH_MAX];
    return files_join(path, directory, name) && access(path, F_OK) == 0;
}

bool path_is_link(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}

bool path_is_directory(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}
