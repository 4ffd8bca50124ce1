#include "client/cli/files/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "client/cli/files/filename.h"
#include "client/cli/json/field.h"
#include "client/cli/terminal/progress.h"
#include "client/lib/base/api.h"
#include "client/lib/base/files.h"
#include "common/io.h"
#include "common/rules.h"
#include "common/scope.h"
#include "common/text.h"

enum {
    CHUNK_BYTES = 1024 * 1024,
};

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

bool filename_any_matches(const json_t *names, const char *patterns)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (filename_matches(text_at(names, i), patterns))
            return true;
    return false;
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

struct place {
    const char *path;
    const char *within; /* from the top of the walk, which is "" */
    struct stat status;
};

typedef bool visitor(void *context, const struct place *place, struct error *error);

/* Visits a directory before its contents. The limit on depth also ends a loop of links. */
static bool walk(const char *path, const char *within, int depth, visitor *visit, void *context,
                 struct error *error)
{
    struct place place = {path, within};
    if (stat(path, &place.status) < 0)
        return fail_errno(error, "cannot read %s", path);
    if (!S_ISREG(place.status.st_mode) && !S_ISDIR(place.status.st_mode))
        return fail(error, ERROR_INVALID, "%s is neither a file nor a directory", path);
    if (depth > LIMIT_PART_DEPTH)
        return fail(error, ERROR_INVALID, "%s is over %d directories deep", path, LIMIT_PART_DEPTH);
    if (!visit(context, &place, error))
        return false;
    if (S_ISREG(place.status.st_mode))
        return true;

    json_auto_t *names = path_list(path, error);
    for (size_t i = 0; i < json_array_size(names); i++) {
        char inner[PATH_MAX];
        char inner_within[PATH_MAX];
        if (!files_join(inner, path, text_at(names, i)) ||
            !files_join(inner_within, within, text_at(names, i)))
            return fail_errno(error, "cannot read %s", path);
        if (!walk(inner, inner_within, depth + 1, visit, context, error))
            return false;
    }
    return names != NULL;
}

struct measuring {
    const char *name;
    json_t *sizes;
};

static bool measure(void *context, const struct place *place, struct error *error)
{
    const struct measuring *measuring = context;
    char name[PATH_MAX];
    if (!files_join(name, measuring->name, place->within))
        return fail_errno(error, "cannot read %s", place->path);
    if (S_ISREG(place->status.st_mode))
        json_object_set_new_nocheck(measuring->sizes, name, json_integer(place->status.st_size));
    return rules_check_count(json_object_size(measuring->sizes), LIMIT_PART_ENTRIES, "files",
                             error);
}

bool tree_measure(const char *path, const char *name, json_t *sizes, struct error *error)
{
    return walk(path, "", 0, measure, &(struct measuring){name, sizes}, error);
}

uint64_t tree_total(const json_t *sizes)
{
    uint64_t total = 0;
    json_t *object = (json_t *)sizes;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        total += (uint64_t)json_integer_value(json_object_iter_value(at));
    return total;
}

void copier_close(struct copier *copier)
{
    json_decref(copier->copied);
    copier->copied = NULL;
}

static void free_hash(XXH3_state_t **state)
{
    XXH3_freeState(*state);
}

static bool copy_file(struct copier *copier, const struct place *from, const char *to,
                      const char *name, struct error *error)
{
    scoped_memory char *chunk = malloc(CHUNK_BYTES);
    SCOPED(free_hash) XXH3_state_t *hash = XXH3_createState();
    if (!chunk || !hash)
        return fail_memory(error);
    scoped_fd source = open(from->path, O_RDONLY | O_CLOEXEC);
    if (source < 0)
        return fail_errno(error, "cannot read %s", from->path);
    scoped_fd target = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                            (from->status.st_mode & ACCESSPERMS) | S_IWUSR);
    if (target < 0)
        return fail_errno(error, "cannot write %s", to);

    XXH3_128bits_reset(hash);
    json_int_t bytes = 0;
    for (ssize_t count; (count = read(source, chunk, CHUNK_BYTES)) != 0; bytes += count) {
        if (count < 0)
            return fail_errno(error, "cannot read %s", from->path);
        if (!io_write_all(target, chunk, (size_t)count))
            return fail_errno(error, "cannot write %s", to);
        XXH3_128bits_update(hash, chunk, (size_t)count);
        copier->done_bytes += (uint64_t)count;
        progress_set_copied(copier->done_bytes, copier->total_bytes);
    }
    if (close(scope_take_fd(&target)) < 0)
        return fail_errno(error, "cannot write %s", to);
    XXH128_hash_t sum = XXH3_128bits_digest(hash);
    /* A name that is not UTF-8 has no place in JSON, and goes unlisted. */
    json_object_set_new(
        copier->copied, name,
        json_pack("{s:I, s:o}", "bytes", bytes, "xxh128",
                  json_sprintf("%016" PRIx64 "%016" PRIx64, sum.high64, sum.low64)));
    return true;
}

struct destination {
    struct copier *copier;
    const char *path, *name;
};

static bool copy(void *context, const struct place *place, struct error *error)
{
    const struct destination *destination = context;
    char to[PATH_MAX];
    char name[PATH_MAX];
    if (!files_join(to, destination->path, place->within) ||
        !files_join(name, destination->name, place->within))
        return fail_errno(error, "cannot copy %s", place->path);
    if (S_ISREG(place->status.st_mode))
        return copy_file(destination->copier, place, to, name, error);
    return mkdir(to, ACCESSPERMS) == 0 || (errno == EEXIST && !*place->within) ||
           fail_errno(error, "cannot make %s", to);
}

bool copier_copy(struct copier *copier, const char *from, const char *to, const char *name,
                 struct error *error)
{
    if (!copier->copied)
        copier->copied = json_object();
    return walk(from, "", 0, copy, &(struct destination){copier, to, name}, error);
}
