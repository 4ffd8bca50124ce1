/*
 * Orbax writes a step under a temporary name, and renames it. In an object store it writes in
 * place, and ends with commit_success.txt. Only the name has the step.
 */
#include "client/cli/layouts/orbax.h"

#include "client/cli/candidate/candidate.h"
#include "client/cli/candidate/position.h"
#include "client/cli/candidate/require.h"
#include "client/cli/files/filename.h"
#include "client/cli/files/path.h"
#include "client/cli/json/field.h"
#include "client/lib/base/files.h"
#include "common/text.h"

#define TEMPORARY ".orbax-checkpoint-tmp"
#define MANIFEST "manifest.ocdbt"

bool orbax_is_checkpoint(const char *name, const json_t *names)
{
    return strstr(name, TEMPORARY) ||
           filename_any_matches(names, "_CHECKPOINT_METADATA|_METADATA") ||
           (!filename_matches(name, "*[!0-9]*") && filename_any_matches(names, "default"));
}

bool orbax_read(json_t *candidate, const char *path)
{
    char name[NAME_MAX + 1];
    text_copy(name, sizeof name, files_name(path));
    char *suffix = strstr(name, TEMPORARY);
    if (suffix) {
        *suffix = '\0';
        candidate_set_problem(candidate, "Orbax has not committed it");
    }
    position_read_name(candidate, name, CONVENTION_STEPS);
    position_drop_if_zero_based(candidate);
    if (candidate_has_file(candidate, "*" TEMPORARY "*"))
        candidate_set_problem(candidate, "Orbax has not committed all of its items");
    if (candidate_has_file(candidate, "*ocdbt.process_*"))
        require_file(candidate, "_METADATA|*/_METADATA", "_METADATA");
    return true;
}

void orbax_check_commit(json_t *candidate, const char *directory, const char *name)
{
    json_auto_t *metadata = require_json(candidate, directory, name);
    if (json_is_null(json_object_get(metadata, "commit_timestamp_nsecs")) &&
        !path_exists(directory, "commit_success.txt"))
        candidate_set_problem(candidate, "Orbax has not committed it");
    const char *item;
    json_t *handler;
    json_object_foreach (json_object_get(metadata, "item_handlers"), item, handler) {
        char path[PATH_MAX];
        const char *class = json_is_string(handler) ? json_string_value(handler) : "";
        bool is_tree =
            filename_matches(class, "*.StandardCheckpointHandler|*PyTreeCheckpointHandler");
        if (!files_join(path, item, is_tree ? "_METADATA" : "") || !path_exists(directory, path))
            candidate_set_problem(candidate, "it lacks its item %s", item);
    }
}

static void check_database(json_t *candidate, const char *directory, const char *name)
{
    char manifest[PATH_MAX];
    if (files_join(manifest, name, MANIFEST) && !path_exists(directory, manifest))
        candidate_set_problem(candidate, "it lacks %s", manifest);
}

/* Each process writes a database of its own, and the first then joins them in one. */
void orbax_check_item(json_t *candidate, const char *directory, const char *name)
{
    (void)name;
    json_auto_t *names = path_list(directory, &(struct error){0});
    for (size_t i = 0; i < json_array_size(names); i++)
        if (filename_matches(text_at(names, i), "ocdbt.process_*")) {
            check_database(candidate, directory, "");
            check_database(candidate, directory, text_at(names, i));
        }
    if (path_exists(directory, "_sharding") && path_exists(directory, MANIFEST) &&
        !filename_any_matches(names, "ocdbt.process_*"))
        candidate_set_problem(candidate, "it has a manifest, but no process's data");
}
