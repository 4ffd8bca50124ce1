/*
 * A directory is one checkpoint if it has a framework's files or a known name, and no others
 * within. Otherwise its checkpoints are the first of these that has any with a number:
 *
 *   1. those that TensorFlow's state file names
 *   2. its files and directories of a known layout
 *   3. those of the directories below it
 *   4. its files and directories that are like one another
 */
#include "client/cli/scan.h"

#include <libgen.h>
#include <string.h>

#include "client/cli/entry.h"
#include "client/cli/field.h"
#include "client/cli/grouping.h"
#include "client/cli/layouts/layouts.h"
#include "client/cli/lookalikes.h"
#include "client/cli/naming.h"
#include "client/cli/position.h"
#include "client/cli/receipt.h"
#include "client/cli/rows.h"
#include "client/cli/tensorflow.h"
#include "client/cli/tfstate.h"
#include "client/cli/tree.h"
#include "client/lib/files.h"
#include "common/scope.h"
#include "common/text.h"

static json_t *scan_within(const char *directory, int depth, struct error *error);

static const char *suggest_layout(const char *path)
{
    json_auto_t *names = tree_list(path, &(struct error){0});
    return names ? layouts_suggest(path, names) : NULL;
}

/* A run's directory may get a checkpoint's files too, at the end of training. */
static bool holds_its_like(const char *path, const char *layout)
{
    json_auto_t *names = tree_list(path, &(struct error){0});
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = text_at(names, i);
        char inner[PATH_MAX];
        const char *within = files_join(inner, path, name) ? suggest_layout(inner) : NULL;
        bool is_item = within && naming_matches(within, "orbax") && strcmp(within, layout) == 0;
        bool is_tag = naming_matches(name, "global_step*");
        if (!is_item && !is_tag &&
            ((within && strcmp(within, layout) == 0) ||
             grouping_knows_name(name, tree_is_directory(inner))))
            return true;
    }
    return false;
}

static bool holds_others(const char *path, int depth)
{
    json_auto_t *entries = scan_within(path, depth + 1, &(struct error){0});
    const json_t *newest = rows_last(entries);
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        bool stands_alone =
            naming_matches(text_of(entry, "layout"), LAYOUT_EXPORT "|trainer|accelerate|orbax");
        if (position_has_order(entry) && (stands_alone || !position_ties(entry, newest)))
            return true;
    }
    return false;
}

static bool is_one(const char *path, int depth)
{
    if (receipt_is_in(path))
        return true;
    const char *layout = suggest_layout(path);
    if (layout)
        return !holds_its_like(path, layout);
    return grouping_knows_name(files_name(path), true) && !holds_others(path, depth);
}

/* Gives the files and the directories that are one checkpoint, and adds the rest to `below`. */
static json_t *list_candidates(const char *directory, int depth, json_t *below, struct error *error)
{
    json_auto_t *names = tree_list(directory, error);
    json_t *candidates = names ? json_array() : NULL;
    for (size_t i = 0; i < json_array_size(names); i++) {
        char path[PATH_MAX];
        bool is_below = files_join(path, directory, text_at(names, i)) && tree_is_directory(path) &&
                        !is_one(path, depth);
        json_array_append(is_below ? below : candidates, json_array_get(names, i));
    }
    return candidates;
}

static bool has_numbered(const json_t *entries)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        if (position_has_order(entry) && strpbrk(files_name(text_of(entry, "name")), "0123456789"))
            return true;
    }
    return false;
}

/* What cannot be read below the directory is taken to be no checkpoint. */
static void add_those_below(json_t *entries, const char *directory, const char *name, int depth)
{
    char path[PATH_MAX];
    if (*name == '.' || !files_join(path, directory, name) || tree_is_link(path))
        return;
    json_auto_t *found = scan_within(path, depth + 1, &(struct error){0});
    for (size_t i = 0; i < json_array_size(found); i++) {
        json_t *entry = json_array_get(found, i);
        if (files_join(path, name, text_of(entry, "name")))
            json_object_set_new(entry, "name", json_string_nocheck(path));
        json_array_append(entries, entry);
    }
}

json_t *scan_unclaimed(const char *directory, const json_t *entries)
{
    json_auto_t *claimed = json_object();
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        const json_t *files = json_object_get(entry, "files");
        const char *name = text_of(entry, "name");
        scoped_memory char *top = strndup(name, strcspn(name, "/"));
        json_object_set_nocheck(claimed, top, json_true());
        for (size_t j = 0; j < json_array_size(files) && !strchr(name, '/'); j++)
            json_object_set_nocheck(claimed, files_name(text_at(files, j)), json_true());
    }
    json_auto_t *names = tree_list(directory, &(struct error){0});
    json_t *unclaimed = json_array();
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!json_object_get(claimed, text_at(names, i)))
            json_array_append(unclaimed, json_array_get(names, i));
    return unclaimed;
}

static json_t *scan_names(const char *directory, int depth, struct error *error)
{
    json_auto_t *below = json_array();
    json_auto_t *candidates = list_candidates(directory, depth, below, error);
    json_t *entries = candidates ? grouping_list(directory, candidates, error) : NULL;
    if (!entries || has_numbered(entries))
        return entries;
    for (size_t i = 0; i < json_array_size(below); i++)
        add_those_below(entries, directory, text_at(below, i), depth);
    if (!has_numbered(entries)) {
        json_auto_t *unclaimed = scan_unclaimed(directory, entries);
        bool has_only_logs = depth == 0 && json_array_size(entries) == 0;
        for (size_t i = 0; i < json_array_size(unclaimed); i++)
            has_only_logs &= naming_looks_auxiliary(text_at(unclaimed, i));
        json_auto_t *alike = lookalikes_list(directory, unclaimed, has_only_logs);
        json_array_extend(entries, alike);
    }
    rows_sort(entries, position_compare);
    return entries;
}

static json_t *scan_within(const char *directory, int depth, struct error *error)
{
    char path[PATH_MAX];
    if (depth > LIMIT_SCAN_DEPTH)
        return json_array();
    if (!files_join(path, directory, TFSTATE_DEFAULT_NAME) || tree_is_directory(path) ||
        !(tree_is_link(path) || tree_has(path, "")))
        return scan_names(directory, depth, error);
    json_auto_t *listed = tensorflow_entries(directory, TFSTATE_DEFAULT_NAME, error);
    /* The state file of tf-keras's ModelCheckpoint names only the last of its saves. */
    const json_t *last = rows_last(listed);
    if (json_array_size(listed) != 1 || !is_true(last, "is_of_keras") || !position_is_known(last))
        return json_incref(listed);
    json_auto_t *named = scan_names(directory, depth, error);
    return json_incref(has_text(rows_last(named), "path", text_of(last, "path")) ? named : listed);
}

static bool is_named(const json_t *entry, const char *name)
{
    const json_t *files = json_object_get(entry, "files");
    for (size_t i = 0; i < json_array_size(files); i++)
        if (strcmp(files_name(text_at(files, i)), name) == 0)
            return true;
    return strcmp(text_of(entry, "name"), name) == 0;
}

/* Only a known name, or a shard, has files beside it that belong to it. */
static json_t *find_group(const char *directory, const char *name, const char *path)
{
    if (!grouping_knows_name(name, tree_is_directory(path)) &&
        !naming_matches(name, "*.weights.json|" KERAS_SHARDS))
        return NULL;
    struct error ignored;
    json_auto_t *below = json_array();
    json_auto_t *candidates = list_candidates(directory, LIMIT_SCAN_DEPTH, below, &ignored);
    json_auto_t *entries = grouping_list(directory, candidates, &ignored);
    for (size_t i = 0; i < json_array_size(entries); i++)
        if (is_named(json_array_get(entries, i), name))
            return json_incref(json_array_get(entries, i));
    return NULL;
}

json_t *scan_one(const char *path, struct error *error)
{
    if (receipt_is_in(path))
        return receipt_entry("", path, error);
    char head[PATH_MAX];
    char tail[PATH_MAX];
    if (!files_join(head, path, "") || !files_join(tail, path, "")) {
        error_set_system(error, errno, "cannot read %s", path);
        return NULL;
    }
    const char *directory = dirname(head);
    const char *name = basename(tail);
    json_t *entry = find_group(directory, name, path);
    if (entry || (entry = tensorflow_entry_of(directory, name)))
        return entry;
    if (access(path, F_OK) == 0)
        return grouping_take(directory, name);
    error_set_system(error, errno, "cannot read %s", path);
    return NULL;
}

bool scan_is_one(const char *path)
{
    char trimmed[PATH_MAX];
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    text_format(trimmed, sizeof trimmed, "%.*s", (int)length, path);
    return is_one(trimmed, 0);
}

json_t *scan_directory(const char *directory, const char *state_file, struct error *error)
{
    if (state_file)
        return tensorflow_entries(directory, state_file, error);
    if (!tree_is_directory(directory) || !scan_is_one(directory))
        return scan_within(directory, 0, error);
    json_t *entry = scan_one(directory, error);
    return entry ? json_pack("[o]", entry) : NULL;
}
