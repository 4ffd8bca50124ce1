#include "client/cli/files/copier.h"

#include <fcntl.h>
#include <inttypes.h>
#include <xxhash.h>

#include "client/cli/files/tree.h"
#include "client/cli/terminal/progress.h"
#include "client/lib/base/api.h"
#include "client/lib/base/files.h"
#include "common/io.h"
#include "common/scope.h"

enum {
    CHUNK_BYTES = 1024 * 1024,
};

void copier_close(struct copier *copier)
{
    json_decref(copier->copied);
    copier->copied = NULL;
}

static void free_hash(XXH3_state_t **state)
{
    XXH3_freeState(*state);
}

static bool copy_file(struct copier *copier, const struct tree_entry *from, const char *to,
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

static bool copy_entry(void *context, const struct tree_entry *entry, struct error *error)
{
    const struct destination *destination = context;
    char to[PATH_MAX];
    char name[PATH_MAX];
    if (!files_join(to, destination->path, entry->relative_path) ||
        !files_join(name, destination->name, entry->relative_path))
        return fail_errno(error, "cannot copy %s", entry->path);
    if (S_ISREG(entry->status.st_mode))
        return copy_file(destination->copier, entry, to, name, error);
    return mkdir(to, ACCESSPERMS) == 0 || (errno == EEXIST && !*entry->relative_path) ||
           fail_errno(error, "cannot make %s", to);
}

bool copier_copy(struct copier *copier, const char *from, const char *to, const char *name,
                 struct error *error)
{
    if (!copier->copied)
        copier->copied = json_object();
    return tree_walk(from, copy_entry, &(struct destination){copier, to, name}, error);
}
