/*
 * Orbax writes a step under a temporary name, and renames it. In an object store it writes in
 * place, and ends with commit_success.txt. Only the name has the step.
 */
#include "client/cli/entry.h"
#include "client/cli/field.h"
#include "client/cli/layouts/layouts.h"
#include "client/cli/naming.h"
#include "client/cli/position.h"
#include "client/cli/tree.h"
#include "client/lib/files.h"
#include "common/text.h"

#define TEMPORARY ".orbax-checkpoint-tmp"
#define MANIFEST "manifest.ocdbt"

bool orbax_is_checkpoint(const char *name, const json_t *names)
{
    return strstr(name, TEMPORARY) || tree_any_matches(names, "_CHECKPOINT_METADATA|_METADATA") ||
           (!naming_matches(name, "*[!0-9]*") && tree_any_matches(names, "default"));
}

bool orbax_read(json_t *entry, const char *path)
{
    char name[NAME_MAX + 1];
    text_copy(name, sizeof name, files_name(path));
    char *suffix = strstr(name, TEMPORARY);
    if (suffix) {
        *suffix = '\0';
        entry_set_problem(entry, "Orbax has not committed it");
    }
    position_read_name(entry, name, CONVENTION_STEPS);
    position_doubt_if_zero_is_saved(entry);
    if (entry_has_file(entry, "*" TEMPORARY "*"))
        entry_set_problem(entry, "Orbax has not committed all of its items");
    if (entry_has_file(entry, "*ocdbt.process_*"))
        entry_require(entry, "_METADATA|*/_METADATA", "_METADATA");
    return true;
}

void orbax_check_commit(json_t *entry, const char *directory, const char *name)
{
    json_auto_t *metadata = layouts_read_record(entry, directory, name);
    if (json_is_null(json_object_get(metadata, "commit_timestamp_nsecs")) &&
        !tree_has(directory, "commit_success.txt"))
        entry_set_problem(entry, "Orbax has not committed it");
    const char *item;
    json_t *handler;
    json_object_foreach (json_object_get(metadata, "item_handlers"), item, handler) {
        char path[PATH_MAX];
        const char *class = json_is_string(handler) ? json_string_value(handler) : "";
        bool is_tree =
            naming_matches(class, "*.StandardCheckpointHandler|*PyTreeCheckpointHandler");
        if (!files_join(path, item, is_tree ? "_METADATA" : "") || !tree_has(directory, path))
            entry_set_problem(entry, "it lacks its item %s", item);
    }
}

static void check_database(json_t *entry, const char *directory, const char *name)
{
    char manifest[PATH_MAX];
    if (files_join(manifest, name, MANIFEST) && !tree_has(directory, manifest))
        entry_set_problem(entry, "it lacks %s", manifest);
}

/* Each process writes a database of its own, and the first then joins them in one. */
void orbax_check_item(json_t *entry, const char *directory, const char *name)
{
    (void)name;
    json_auto_t *names = tree_list(directory, &(struct error){0});
    for (size_t i = 0; i < json_array_size(names); i++)
        if (naming_matches(text_at(names, i), "ocdbt.process_*")) {
            check_database(entry, directory, "");
            check_database(entry, directory, text_at(names, i));
        }
    if (tree_has(directory, "_sharding") && tree_has(directory, MANIFEST) &&
        !tree_any_matches(names, "ocdbt.process_*"))
        entry_set_problem(entry, "it has a manifest, but no process's data");
}
