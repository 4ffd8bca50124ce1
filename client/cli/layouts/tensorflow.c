/*
 *   V2           STEM.index, and STEM.data-00000-of-0000N
 *   V1           STEM
 *   V1, sharded  STEM-00000-of-0000N, for which a state file says STEM-?????-of-0000N
 *
 * Each may have a STEM.meta. An index and a V1 file are tables, which end in a magic number.
 */
#include "client/cli/layouts/tensorflow.h"

#include <fnmatch.h>
#include <string.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/candidate/position.h"
#include "client/cli/candidate/require.h"
#include "client/cli/files/filename.h"
#include "client/cli/files/path.h"
#include "client/cli/formats/input.h"
#include "client/cli/formats/tensor_bundle.h"
#include "client/cli/formats/tfstate.h"
#include "client/cli/json/field.h"
#include "client/cli/layouts/tensorflow_index.h"
#include "client/lib/base/files.h"

#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"
#define SHARD "-" DIGITS "-of-" DIGITS
#define ANY_SHARD "-?????" /* as a state file has it */

static bool is_v1_shard(const char *suffix)
{
    return fnmatch(SHARD, suffix, 0) == 0;
}

bool tensorflow_is_suffix(const char *suffix)
{
    return strcmp(suffix, ".index") == 0 || strcmp(suffix, ".meta") == 0 ||
           fnmatch(".data" SHARD, suffix, 0) == 0 || is_v1_shard(suffix);
}

bool tensorflow_find_stem(const char *directory, const char *name, char *stem, size_t size)
{
    const char *suffix = strrchr(name, '.');
    if (!suffix || !filename_matches(suffix, ".index|.data" SHARD))
        return false;
    text_format(stem, size, "%.*s", (int)(suffix - name), name);
    scoped_input input = input_open(directory, name);
    return strcmp(suffix, ".index") != 0 || tensor_bundle_is_table(&input);
}

static void check_files(json_t *candidate)
{
    const json_t *sizes = json_object_get(candidate, "sizes");
    size_t others = json_object_size(sizes) - (json_object_get(sizes, ".meta") != NULL);
    if (json_object_get(sizes, ".index"))
        require_shards(candidate, ".data-", "");
    else if (*text_of(candidate, "shards"))
        require_shards(candidate, "-", "");
    else if (!json_object_get(sizes, ""))
        candidate_set_problem(candidate, others ? "it has no index" : "its files are missing");
}

json_t *tensorflow_candidate(const char *directory, const json_t *names, const char *prefix)
{
    char stem[PATH_MAX];
    const char *pattern = strstr(prefix, ANY_SHARD "-of-");
    text_format(stem, sizeof stem, "%.*s",
                (int)(pattern ? (size_t)(pattern - prefix) : strlen(prefix)), prefix);
    json_t *candidate = candidate_new(directory, stem, LAYOUT_TENSORFLOW);
    json_object_set_new(candidate, "stem", json_string_nocheck(stem));
    size_t length = strlen(stem);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = text_at(names, i);
        char path[PATH_MAX];
        if (strncmp(name, stem, length) != 0 ||
            (name[length] && !tensorflow_is_suffix(name + length)) ||
            !files_join(path, directory, name) || path_is_directory(path))
            continue;
        const char *suffix = name + length;
        candidate_add_file(candidate, path, suffix);
        if (is_v1_shard(suffix))
            json_object_set_new(candidate, "shards",
                                json_sprintf(ANY_SHARD "%s", suffix + strlen(ANY_SHARD)));
        if (!*suffix || is_v1_shard(suffix) || strcmp(suffix, ".index") == 0)
            tensorflow_index_check_table(candidate, path);
    }
    check_files(candidate);
    tensorflow_index_read(candidate, directory, stem);
    return candidate;
}

json_t *tensorflow_candidate_of(const char *directory, const char *name)
{
    char stem[PATH_MAX];
    text_copy(stem, sizeof stem, name);
    for (char *at = stem; *at; at++)
        if (tensorflow_is_suffix(at)) {
            *at = '\0';
            break;
        }
    struct error ignored;
    json_auto_t *names = path_list(directory, &ignored);
    json_auto_t *candidate = tensorflow_candidate(directory, names, stem);
    /* A lone file is one only if it is a table. */
    const json_t *sizes = json_object_get(candidate, "sizes");
    bool is_alone = json_object_size(sizes) == (json_object_get(sizes, "") != NULL);
    return candidate_is_complete(candidate) || !is_alone ? json_incref(candidate) : NULL;
}

json_t *tensorflow_prefix(const json_t *candidate, const char *stem)
{
    char prefix[PATH_MAX];
    text_format(prefix, sizeof prefix, "%s%s", stem, text_of(candidate, "shards"));
    return json_string_nocheck(prefix);
}

/* A directory that cannot be listed has none of the files. */
static json_t *find_in(const char *directory, const char *prefix, json_t *listings)
{
    struct error ignored;
    if (!json_object_get(listings, directory))
        json_object_set_new_nocheck(listings, directory, path_list(directory, &ignored));
    return tensorflow_candidate(directory, json_object_get(listings, directory), prefix);
}

/* Since an absolute prefix was written, the directory may have been copied, even from Windows. */
static json_t *find_prefix(const char *state_directory, const char *prefix, json_t *listings)
{
    const char *name = files_name(prefix);
    const char *backslash = strrchr(name, '\\');
    json_auto_t *beside_state =
        find_in(state_directory, backslash ? backslash + 1 : name, listings);
    char given[PATH_MAX];
    char directory[PATH_MAX];
    text_format(given, sizeof given, "%.*s", (int)(name - prefix), prefix);
    bool is_absolute = prefix[0] == '/';
    if (!*given || (is_absolute && candidate_file_count(beside_state) > 0) ||
        !files_join(directory, is_absolute ? "" : state_directory, given))
        return json_incref(beside_state);
    json_auto_t *as_given = find_in(directory, name, listings);
    return json_incref(candidate_file_count(as_given) > 0 ? as_given : beside_state);
}

json_t *tensorflow_candidates(const char *directory, const char *state_file, struct error *error)
{
    char path[PATH_MAX];
    if (!files_join(path, directory, state_file)) {
        error_set_system(error, errno, "cannot read %s", directory);
        return NULL;
    }
    json_auto_t *state = tfstate_read(path, error);
    json_auto_t *listings = json_object();
    json_t *candidates = state ? tfstate_prefixes(state) : NULL;
    for (size_t i = 0; i < json_array_size(candidates); i++) {
        json_array_set_new(candidates, i, find_prefix(directory, text_at(candidates, i), listings));
        position_set_listed(json_array_get(candidates, i), i);
        json_object_set_new(json_array_get(candidates, i), "found_in",
                            json_string_nocheck(directory));
    }
    return candidates;
}
