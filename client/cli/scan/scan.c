/*
 * A directory is one checkpoint if it has a framework's files or a known name, and no others
 * within. Otherwise its checkpoints are the first of these that has any with a number:
 *
 *   1. those that TensorFlow's state file names
 *   2. its files and directories of a known layout
 *   3. those of the directories below it
 *   4. its files and directories that are like one another
 */
#include "client/cli/scan/scan.h"

#include <libgen.h>
#include <string.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/candidate/position.h"
#include "client/cli/files/filename.h"
#include "client/cli/files/path.h"
#include "client/cli/formats/tfstate.h"
#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/layouts/export_manifest.h"
#include "client/cli/layouts/keras.h"
#include "client/cli/layouts/tensorflow.h"
#include "client/cli/scan/grouping.h"
#include "client/cli/scan/identify.h"
#include "client/cli/scan/similarity.h"
#include "client/lib/base/files.h"
#include "common/scope.h"

static json_t *scan_within(const char *directory, int depth, struct error *error);

static const char *guess_layout(const char *path)
{
    json_auto_t *names = path_list(path, &(struct error){0});
    return names ? identify_guess_layout(path, names) : NULL;
}

/* A run's directory may get a checkpoint's files too, at the end of training. */
static bool contains_same_layout(const char *path, const char *layout)
{
    json_auto_t *names = path_list(path, &(struct error){0});
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = text_at(names, i);
        char inner[PATH_MAX];
        const char *within = files_join(inner, path, name) ? guess_layout(inner) : NULL;
        bool is_item = within && filename_matches(within, "orbax") && strcmp(within, layout) == 0;
        bool is_tag = filename_matches(name, "global_step*");
        if (!is_item && !is_tag &&
            ((within && strcmp(within, layout) == 0) ||
             grouping_knows_name(name, path_is_directory(inner))))
            return true;
    }
    return false;
}

static bool contains_checkpoints(const char *path, int depth)
{
    json_auto_t *candidates = scan_within(path, depth + 1, &(struct error){0});
    const json_t *newest = rows_last(candidates);
    for (size_t i = 0; i < json_array_size(candidates); i++) {
        const json_t *candidate = json_array_get(candidates, i);
        bool stands_alone = filename_matches(text_of(candidate, "layout"),
                                             LAYOUT_EXPORT "|trainer|accelerate|orbax");
        if (position_has_order(candidate) && (stands_alone || !position_ties(candidate, newest)))
            return true;
    }
    return false;
}

static bool is_checkpoint(const char *path, int depth)
{
    if (export_manifest_exists(path))
        return true;
    const char *layout = guess_layout(path);
    if (layout)
        return !contains_same_layout(path, layout);
    return grouping_knows_name(files_name(path), true) && !contains_checkpoints(path, depth);
}

/* Gives the files and the directories that are one checkpoint, and adds the rest to `below`. */
static json_t *list_top_level(const char *directory, int depth, json_t *below, struct error *error)
{
    json_auto_t *names = path_list(directory, error);
    json_t *top_level = names ? json_array() : NULL;
    for (size_t i = 0; i < json_array_size(names); i++) {
        char path[PATH_MAX];
        bool is_below = files_join(path, directory, text_at(names, i)) && path_is_directory(path) &&
                        !is_checkpoint(path, depth);
        json_array_append(is_below ? below : top_level, json_array_get(names, i));
    }
    return top_level;
}

static bool has_numbered(const json_t *candidates)
{
    for (size_t i = 0; i < json_array_size(candidates); i++) {
        const json_t *candidate = json_array_get(candidates, i);
        if (position_has_order(candidate) &&
            filename_has_digit(files_name(text_of(candidate, "name"))))
            return true;
    }
    return false;
}

/* What cannot be read below the directory is taken to be no checkpoint. */
static void add_those_below(json_t *candidates, const char *directory, const char *name, int depth)
{
    char path[PATH_MAX];
    if (*name == '.' || !files_join(path, directory, name) || path_is_link(path))
        return;
    json_auto_t *found = scan_within(path, depth + 1, &(struct error){0});
    for (size_t i = 0; i < json_array_size(found); i++) {
        json_t *candidate = json_array_get(found, i);
        if (files_join(path, name, text_of(candidate, "name")))
            json_object_set_new(candidate, "name", json_string_nocheck(path));
        json_array_append(candidates, candidate);
    }
}

json_t *scan_unused_names(const char *directory, const json_t *candidates)
{
    json_auto_t *used = json_object();
    for (size_t i = 0; i < json_array_size(candidates); i++) {
        const json_t *candidate = json_array_get(candidates, i);
        const json_t *files = json_object_get(candidate, "files");
        const char *name = text_of(candidate, "name");
        scoped_memory char *top = strndup(name, strcspn(name, "/"));
        json_object_set_nocheck(used, top, json_true());
        for (size_t j = 0; j < json_array_size(files) && !strchr(name, '/'); j++)
            json_object_set_nocheck(used, files_name(text_at(files, j)), json_true());
    }
    json_auto_t *names = path_list(directory, &(struct error){0});
    json_t *unused = json_array();
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!json_object_get(used, text_at(names, i)))
            json_array_append(unused, json_array_get(names, i));
    return unused;
}

static json_t *scan_names(const char *directory, int depth, struct error *error)
{
    json_auto_t *below = json_array();
    json_auto_t *top_level = list_top_level(directory, depth, below, error);
    json_t *candidates = top_level ? grouping_list(directory, top_level, error) : NULL;
    if (!candidates || has_numbered(candidates))
        return candidates;
    for (size_t i = 0; i < json_array_size(below); i++)
        add_those_below(candidates, directory, text_at(below, i), depth);
    if (!has_numbered(candidates)) {
        json_auto_t *unused = scan_unused_names(directory, candidates);
        bool has_only_logs = depth == 0 && json_array_size(candidates) == 0;
        for (size_t i = 0; i < json_array_size(unused); i++)
            has_only_logs &= filename_looks_auxiliary(text_at(unused, i));
        json_auto_t *similar = similarity_find_candidates(directory, unused, has_only_logs);
        json_array_extend(candidates, similar);
    }
    rows_sort(candidates, position_compare);
    return candidates;
}

static json_t *scan_within(const char *directory, int depth, struct error *error)
{
    char path[PATH_MAX];
    if (depth > LIMIT_SCAN_DEPTH)
        return json_array();
    if (!files_join(path, directory, TFSTATE_DEFAULT_NAME) || path_is_directory(path) ||
        !(path_is_link(path) || path_exists(path, "")))
        return scan_names(directory, depth, error);
    json_auto_t *listed = tensorflow_candidates(directory, TFSTATE_DEFAULT_NAME, error);
    /* The state file of tf-keras's ModelCheckpoint names only the last of its saves. */
    const json_t *last = rows_last(listed);
    if (json_array_size(listed) != 1 || !is_true(last, "from_keras") || !position_is_known(last))
        return json_incref(listed);
    json_auto_t *named = scan_names(directory, depth, error);
    return json_incref(has_text(rows_last(named), "path", text_of(last, "path")) ? named : listed);
}

static bool is_named(const json_t *candidate, const char *name)
{
    const json_t *files = json_object_get(candidate, "files");
    for (size_t i = 0; i < json_array_size(files); i++)
        if (strcmp(files_name(text_at(files, i)), name) == 0)
            return true;
    return strcmp(text_of(candidate, "name"), name) == 0;
}

/* Only a known name, or a shard, has files beside it that belong to it. */
static json_t *find_group(const char *directory, const char *name, const char *path)
{
    if (!grouping_knows_name(name, path_is_directory(path)) &&
        !filename_matches(name, "*.weights.json|" KERAS_SHARDS))
        return NULL;
    struct error ignored;
    json_auto_t *below = json_array();
    json_auto_t *top_level = list_top_level(directory, LIMIT_SCAN_DEPTH, below, &ignored);
    json_auto_t *candidates = grouping_list(directory, top_level, &ignored);
    for (size_t i = 0; i < json_array_size(candidates); i++)
        if (is_named(json_array_get(candidates, i), name))
            return json_incref(json_array_get(candidates, i));
    return NULL;
}

json_t *scan_one(const char *path, struct error *error)
{
    if (export_manifest_exists(path))
        return export_manifest_candidate("", path, error);
    char head[PATH_MAX];
    char tail[PATH_MAX];
    if (!files_join(head, path, "") || !files_join(tail, path, "")) {
        error_set_system(error, errno, "cannot read %s", path);
        return NULL;
    }
    const char *directory = dirname(head);
    const char *name = basename(tail);
    json_t *candidate = find_group(directory, name, path);
    if (candidate || (candidate = tensorflow_candidate_of(directory, name)))
        return candidate;
    if (access(path, F_OK) == 0)
        return grouping_as_one(directory, name);
    error_set_system(error, errno, "cannot read %s", path);
    return NULL;
}

bool scan_is_checkpoint(const char *path)
{
    char trimmed[PATH_MAX];
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    text_format(trimmed, sizeof trimmed, "%.*s", (int)length, path);
    return is_checkpoint(trimmed, 0);
}

json_t *scan_directory(const char *directory, const char *state_file, struct error *error)
{
    if (state_file)
        return tensorflow_candidates(directory, state_file, error);
    if (!path_is_directory(directory) || !scan_is_checkpoint(directory))
        return scan_within(directory, 0, error);
    json_t *candidate = scan_one(directory, error);
    return candidate ? json_pack("[o]", candidate) : NULL;
}
