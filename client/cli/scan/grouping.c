#include "client/cli/scan/grouping.h"

#include <inttypes.h>
#include <string.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/candidate/position.h"
#include "client/cli/candidate/require.h"
#include "client/cli/files/filename.h"
#include "client/cli/files/path.h"
#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/layouts/deepspeed.h"
#include "client/cli/layouts/export_manifest.h"
#include "client/cli/layouts/keras.h"
#include "client/cli/layouts/tensorflow.h"
#include "client/cli/scan/identify.h"
#include "client/cli/scan/integrity.h"
#include "client/lib/base/files.h"
#include "common/scope.h"

#define LAYOUT_MODELS "model-I-step-S"
#define LAYOUT_VERSION "version-V"

/* A name that belongs to a checkpoint. */
struct match {
    const char *layout;
    uint64_t number;
    char group[PATH_MAX]; /* the same for all of its names */
    char role[PATH_MAX];  /* the same for its counterpart in another checkpoint */
    bool is_temporary;
};

static bool match_name(const char *name, bool is_directory, struct match *match)
{
    static const struct {
        const char *prefix, *layout;
        bool is_for_files;
    } known[] = {
        {"ckpt-", "ckpt-N", true},
        {"checkpoint-", "checkpoint-N", true},
        {"version-", LAYOUT_VERSION, true},
        {"model-", LAYOUT_MODELS, true},
        {"checkpoint_", "checkpoint_N"},
        {"step-", "step-N"},
        {"step_", "step-N"},
        {"global_step", "step-N"},
    };
    const char *rest = NULL;
    for (size_t i = 0; i < COUNT_OF(known) && !rest; i++) {
        rest = is_directory || known[i].is_for_files ? text_after(known[i].prefix, name) : NULL;
        match->layout = known[i].layout;
    }
    rest = rest ? text_read_number(rest, &match->number) : NULL;
    if (!rest)
        return false;
    text_format(match->group, PATH_MAX, "%.*s", (int)(rest - name), name);
    text_copy(match->role, PATH_MAX, rest);
    if (strcmp(match->layout, LAYOUT_MODELS) == 0) {
        rest = text_after("-step-", rest);
        rest = rest ? text_read_number(rest, &match->number) : NULL;
        if (!rest)
            return false;
        text_format(match->role, PATH_MAX, "%s%s", match->group, rest);
        text_format(match->group, PATH_MAX, "model-*-step-%" PRIu64, match->number);
    }
    match->is_temporary = filename_looks_temporary(rest);
    /* In ckpt-0.25.keras the number is a metric. */
    bool is_extension =
        *rest == '.' && !filename_matches(rest, ".[0-9]*.keras|.[0-9]*.h5|.[0-9]*.ckpt");
    return !*rest || is_extension || match->is_temporary || tensorflow_is_suffix(rest);
}

bool grouping_knows_name(const char *name, bool is_directory)
{
    return match_name(name, is_directory, &(struct match){0});
}

struct grouping {
    const char *directory;
    const json_t *names;
    json_t *groups; /* the candidates, by name */
};

/* Those of TensorFlow and of an export come with all their files, and have been checked. */
static bool is_fully_read(const json_t *candidate)
{
    return has_value(candidate, "stem") || has_value(candidate, "manifest");
}

static void add_tensorflow(const struct grouping *grouping, const char *stem)
{
    if (!is_fully_read(json_object_get(grouping->groups, stem)))
        json_object_set_new_nocheck(
            grouping->groups, stem,
            tensorflow_candidate(grouping->directory, grouping->names, stem));
}

static json_t *find_or_add(const struct grouping *grouping, const char *group, const char *layout)
{
    if (!json_object_get(grouping->groups, group))
        json_object_set_new_nocheck(grouping->groups, group,
                                    candidate_new(grouping->directory, group, layout));
    return json_object_get(grouping->groups, group);
}

static void add_match(const struct grouping *grouping, const char *path, const struct match *match)
{
    if (tensorflow_is_suffix(match->role) && strcmp(match->role, ".meta") != 0)
        add_tensorflow(grouping, match->group);
    json_t *candidate = find_or_add(grouping, match->group, match->layout);
    if (is_fully_read(candidate))
        return;
    if (has_text(candidate, "layout", LAYOUT_MODELS) ||
        has_text(candidate, "layout", LAYOUT_VERSION))
        position_assume_steps(candidate, (int64_t)match->number);
    else
        position_read_name(candidate, match->group, CONVENTION_NONE);
    if (!match->is_temporary)
        candidate_add_file(candidate, path, match->role);
}

static bool add_name(const struct grouping *grouping, const char *name, struct error *error)
{
    const char *directory = grouping->directory;
    char path[PATH_MAX];
    char group[PATH_MAX];
    if (!files_join(path, directory, name))
        return fail_errno(error, "cannot read %s", directory);
    struct match match;
    bool is_directory = path_is_directory(path);
    bool matches = match_name(name, is_directory, &match);
    /* A link such as `latest` repeats another candidate at best. */
    if (!matches && path_is_link(path) &&
        (export_manifest_exists(path) || !filename_has_digit(name) ||
         filename_matches(name, "last*|best*|latest*")))
        return true;
    if (!(matches && match.is_temporary) && export_manifest_exists(path))
        return json_object_set_new_nocheck(grouping->groups, name,
                                           export_manifest_candidate(directory, name, error)) == 0;
    if (!(matches && match.is_temporary) &&
        tensorflow_find_stem(directory, name, group, sizeof group))
        add_tensorflow(grouping, group);
    else if (keras_find_index(directory, name, group, sizeof group))
        candidate_add_file(find_or_add(grouping, group, LAYOUT_PLAIN), path, name);
    else if (matches && !filename_matches(name, "*.weights.json"))
        add_match(grouping, path, &match);
    else if (is_directory || filename_matches(name, KERAS_FILE_PATTERNS "|*.ckpt"))
        candidate_add_file(find_or_add(grouping, name, LAYOUT_PLAIN), path,
                           is_directory ? "" : name);
    return true;
}

/* Gives whether a framework has written it. */
static bool identify_and_check(json_t *candidate)
{
    if (is_fully_read(candidate))
        return true;
    bool is_identified =
        !has_text(candidate, "layout", LAYOUT_MODELS) && identify_layout(candidate);
    if (candidate_file_count(candidate) == 0)
        candidate_set_problem(candidate, "it has only temporary files");
    else if (!is_identified && has_text(candidate, "layout", LAYOUT_VERSION))
        require_shards(candidate, "variables-", ".ckpt");
    else if (!is_identified && has_text(candidate, "layout", "step-N"))
        position_drop_if_zero_based(candidate);
    integrity_check(candidate);
    return is_identified;
}

/* Most layouts do not say what belongs in them, but a save that was cut short lacks something. */
static void compare_with_earlier(json_t *candidate, const json_t *previous, const json_t *earliest)
{
    json_t *own = json_object_get(candidate, "sizes");
    json_t *usual = json_object_get(previous, "sizes");
    const char *name;
    json_t *size;
    json_object_foreach (own, name, size)
        if (!json_object_get(usual, name) && !filename_looks_temporary(name))
            return;
    json_object_foreach (usual, name, size)
        if (!json_object_get(own, name) &&
            json_object_get(json_object_get(earliest, "sizes"), name))
            candidate_set_problem(candidate, "it lacks %s, which %s has", name,
                                  text_of(previous, "name"));
}

/* Older ones may have gained files since, so only the newest are compared. */
static void compare_newest(json_t *candidates)
{
    for (size_t i = json_array_size(candidates); i-- > 1;) {
        json_t *candidate = json_array_get(candidates, i);
        if (position_has_order(candidate) &&
            !filename_matches(text_of(candidate, "layout"),
                              LAYOUT_EXPORT "|" LAYOUT_TENSORFLOW "|" LAYOUT_VERSION
                                            "|" LAYOUT_DEEPSPEED "|trainer|dcp"))
            compare_with_earlier(candidate, json_array_get(candidates, i - 1),
                                 json_array_get(candidates, i > 1 ? i - 2 : 0));
        if (candidate_is_complete(candidate))
            return;
    }
}

json_t *grouping_list(const char *directory, const json_t *names, struct error *error)
{
    json_auto_t *groups = json_object();
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!add_name(&(struct grouping){directory, names, groups}, text_at(names, i), error))
            return NULL;
    json_t *candidates = json_array();
    const char *name;
    json_t *candidate;
    json_object_foreach (groups, name, candidate)
        if (identify_and_check(candidate) || !has_text(candidate, "layout", LAYOUT_PLAIN))
            json_array_append(candidates, candidate);
    deepspeed_follow_latest(directory, candidates);
    rows_sort(candidates, position_compare);
    compare_newest(candidates);
    return candidates;
}

json_t *grouping_as_one(const char *directory, const char *name)
{
    json_t *candidate = candidate_new(directory, name, LAYOUT_PLAIN);
    candidate_add_file(candidate, text_of(candidate, "path"), "");
    if (!identify_and_check(candidate)) {
        position_read_name(candidate, name, CONVENTION_NONE);
        position_drop_if_zero_based(candidate);
    }
    return candidate;
}
