#include "client/cli/import/parts.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/files/path.h"
#include "client/cli/files/tree.h"
#include "client/cli/formats/tfstate.h"
#include "client/cli/json/field.h"
#include "client/cli/layouts/deepspeed.h"
#include "client/cli/layouts/export_manifest.h"
#include "client/cli/layouts/tensorflow.h"
#include "client/lib/base/files.h"
#include "common/io.h"
#include "common/rules.h"
#include "common/scope.h"

/* Whether the candidate is an export with shards, and if so their directory. */
static bool find_shards(const json_t *candidate, char shards[PATH_MAX])
{
    return has_value(candidate, "manifest") &&
           files_join(shards, text_of(candidate, "path"), EXPORT_SHARDS_NAME) &&
           path_is_directory(shards);
}

bool import_parts_count_ranks(const json_t *candidate, int64_t *world_size, struct error *error)
{
    char shards[PATH_MAX];
    *world_size = find_shards(candidate, shards)
                      ? number_of(json_object_get(candidate, "manifest"), "world_size")
                      : 1;
    return rules_check_rank(0, *world_size, error) &&
           rules_check_count((uint64_t)*world_size, LIMIT_IMPORTED_SHARDS, "shards in an import",
                             error);
}

static bool copy_into(struct copier *copier, const char *from, const char *directory,
                      struct error *error)
{
    char to[PATH_MAX];
    return (files_join(to, directory, files_name(from)) ||
            fail_errno(error, "cannot copy %s", from)) &&
           copier_copy(copier, from, to, files_name(from), error);
}

static bool copy_shard(struct copier *copier, const struct import_launch *launch,
                       const char *shards, const char *name, struct error *error)
{
    uint64_t rank;
    char from[PATH_MAX];
    char name_in_manifest[PATH_MAX];
    if (!text_to_number(name, (uint64_t)launch->world_size - 1, &rank) ||
        !files_join(from, shards, name) || !files_join(name_in_manifest, EXPORT_SHARDS_NAME, name))
        return fail(error, ERROR_INVALID, "\"%s\" in %s is not the shard of a rank", name, shards);
    const char *to = import_launch_shard(launch, rank, error);
    return to && copier_copy(copier, from, to, name_in_manifest, error);
}

static bool copy_export(struct copier *copier, const struct import_launch *launch,
                        struct error *error)
{
    const char *directory = text_of(launch->candidate, "path");
    char shards[PATH_MAX];
    json_auto_t *names = path_list(directory, error);
    json_auto_t *shard_names =
        find_shards(launch->candidate, shards) ? path_list(shards, error) : json_array();
    if (!names || !shard_names)
        return false;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = text_at(names, i);
        char from[PATH_MAX];
        if (strcmp(name, EXPORT_MANIFEST_NAME) == 0 || strcmp(name, EXPORT_SHARDS_NAME) == 0)
            continue;
        if (!files_join(from, directory, name))
            return fail_errno(error, "cannot read %s", directory);
        if (!copy_into(copier, from, import_launch_directory(launch), error))
            return false;
    }
    for (size_t i = 0; i < json_array_size(shard_names); i++)
        if (!copy_shard(copier, launch, shards, text_at(shard_names, i), error))
            return false;
    return export_manifest_check_copy(json_object_get(launch->candidate, "manifest"),
                                      copier->copied, error);
}

/* So that tf.train.latest_checkpoint() finds it in the restored directory. */
static bool add_state_file(const json_t *candidate, const char *directory, struct error *error)
{
    json_auto_t *state = tfstate_new();
    json_auto_t *prefix = tensorflow_prefix(candidate, text_of(candidate, "stem"));
    tfstate_add(state, json_string_value(prefix));
    char path[PATH_MAX];
    files_join(path, directory, TFSTATE_DEFAULT_NAME);
    return tfstate_write(state, path, error);
}

/* So that load_checkpoint() finds it in the restored directory. */
static bool copy_deepspeed_tag(struct copier *copier, const char *from, const char *to,
                               struct error *error)
{
    char resolved[PATH_MAX];
    char path[PATH_MAX];
    if (!realpath(from, resolved) || !files_join(path, to, DEEPSPEED_LATEST))
        return fail_errno(error, "cannot copy %s", from);
    if (!copy_into(copier, resolved, to, error))
        return false;
    const char *tag = files_name(resolved);
    scoped_fd fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return (fd >= 0 && io_write_all(fd, tag, strlen(tag))) ||
           fail_errno(error, "cannot write %s", path);
}

bool import_parts_copy(struct copier *copier, const struct import_launch *launch,
                       struct error *error)
{
    const json_t *candidate = launch->candidate;
    const json_t *files = json_object_get(candidate, "files");
    const char *to = import_launch_directory(launch);
    copier->total_bytes = tree_total(json_object_get(candidate, "sizes"));
    if (has_value(candidate, "manifest"))
        return copy_export(copier, launch, error);
    if (has_text(candidate, "layout", LAYOUT_DEEPSPEED) && json_array_size(files) == 1)
        return copy_deepspeed_tag(copier, text_at(files, 0), to, error);
    if (json_array_size(files) == 1 && path_is_directory(text_at(files, 0)))
        return copier_copy(copier, text_at(files, 0), to, "", error);
    for (size_t i = 0; i < json_array_size(files); i++)
        if (!copy_into(copier, text_at(files, i), to, error))
            return false;
    return !*text_of(candidate, "stem") || add_state_file(candidate, to, error);
}
