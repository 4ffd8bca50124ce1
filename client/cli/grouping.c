#include "client/cli/grouping.h"

#include <inttypes.h>
#include <string.h>

#include "client/cli/contents.h"
#include "client/cli/entry.h"
#include "client/cli/field.h"
#include "client/cli/layouts/layouts.h"
#include "client/cli/naming.h"
#include "client/cli/position.h"
#include "client/cli/receipt.h"
#include "client/cli/rows.h"
#include "client/cli/tensorflow.h"
#include "client/cli/tree.h"
#include "client/lib/files.h"
#include "common/scope.h"
#include "common/text.h"

#define LAYOUT_MODELS "model-I-step-S"
#define LAYOUT_VERSION "version-V"

/* A name that belongs to a checkpoint. */
struct match {
    const char *layout;
    uint64_t number;
    char group[PATH_MAX]; /* the same for all of its names */
    char role[PATH_MAX];  /* the same for this name's like in another checkpoint */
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
    match->is_temporary = naming_looks_temporary(rest);
    /* In ckpt-0.25.keras the number is a metric. */
    bool is_extension =
        *rest == '.' && !naming_matches(rest, ".[0-9]*.keras|.[0-9]*.h5|.[0-9]*.ckpt");
    return !*rest || is_extension || match->is_temporary || tensorflow_is_suffix(rest);
}

bool grouping_knows_name(const char *name, bool is_directory)
{
    return match_name(name, is_directory, &(struct match){0});
}

struct grouping {
    const char *directory;
    const json_t *names;
    json_t *groups; /* the entries, by name */
};

static void add_tensorflow(const struct grouping *grouping, const char *stem)
{
    const json_t *entry = json_object_get(grouping->groups, stem);
    if (!json_object_get(entry, "stem") && !json_object_get(entry, "receipt"))
        json_object_set_new_nocheck(grouping->groups, stem,
                                    tensorflow_entry(grouping->directory, grouping->names, stem));
}

static json_t *find_or_add(const struct grouping *grouping, const char *group, const char *layout)
{
    if (!json_object_get(grouping->groups, group))
        json_object_set_new_nocheck(grouping->groups, group,
                                    entry_new(grouping->directory, group, layout));
    return json_object_get(grouping->groups, group);
}

static void add_match(const struct grouping *grouping, const char *path, const struct match *match)
{
    if (tensorflow_is_suffix(match->role) && strcmp(match->role, ".meta") != 0)
        add_tensorflow(grouping, match->group);
    json_t *entry = find_or_add(grouping, match->group, match->layout);
    if (json_object_get(entry, "stem") || json_object_get(entry, "receipt"))
        return;
    if (has_text(entry, "layout", LAYOUT_MODELS) || has_text(entry, "layout", LAYOUT_VERSION))
        position_assume_steps(entry, (int64_t)match->number);
    else
        position_read_name(entry, match->group, CONVENTION_NONE);
    if (!match->is_temporary)
        entry_add_file(entry, path, match->role);
}

static bool add_name(const struct grouping *grouping, const char *name, struct error *error)
{
    const char *directory = grouping->directory;
    char path[PATH_MAX];
    char group[PATH_MAX];
    if (!files_join(path, directory, name))
        return fail_errno(error, "cannot read %s", directory);
    struct match match;
    bool is_directory = tree_is_directory(path);
    bool matches = match_name(name, is_directory, &match);
    /* A link such as `latest` repeats another entry at best. */
    if (!matches && tree_is_link(path) &&
        (receipt_is_in(path) || !strpbrk(name, "0123456789") ||
         naming_matches(name, "last*|best*|latest*")))
        return true;
    if (!(matches && match.is_temporary) && receipt_is_in(path))
        return json_object_set_new_nocheck(grouping->groups, name,
                                           receipt_entry(directory, name, error)) == 0;
    if (!(matches && match.is_temporary) &&
        tensorflow_find_stem(directory, name, group, sizeof group))
        add_tensorflow(grouping, group);
    else if (keras_find_index(directory, name, group, sizeof group))
        entry_add_file(find_or_add(grouping, group, LAYOUT_PLAIN), path, name);
    else if (matches && !naming_matches(name, "*.weights.json"))
        add_match(grouping, path, &match);
    else if (is_directory || naming_matches(name, NAMES_OF_KERAS "|*.ckpt"))
        entry_add_file(find_or_add(grouping, name, LAYOUT_PLAIN), path, is_directory ? "" : name);
    return true;
}

/* Whether a framework has written it. */
static bool inspect(json_t *entry)
{
    if (json_object_get(entry, "stem") || json_object_get(entry, "receipt"))
        return true;
    bool is_identified = !has_text(entry, "layout", LAYOUT_MODELS) && layouts_identify(entry);
    if (json_array_size(json_object_get(entry, "files")) == 0)
        entry_set_problem(entry, "it has only temporary files");
    else if (!is_identified && has_text(entry, "layout", LAYOUT_VERSION))
        entry_check_shards(entry, "variables-", ".ckpt");
    else if (!is_identified && has_text(entry, "layout", "step-N"))
        position_doubt_if_zero_is_saved(entry);
    contents_check(entry);
    return is_identified;
}

/* Most layouts do not say what belongs in them, but a save that was cut short lacks something. */
static void compare_with_earlier(json_t *entry, const json_t *previous, const json_t *earliest)
{
    json_t *own = json_object_get(entry, "sizes");
    json_t *usual = json_object_get(previous, "sizes");
    const char *name;
    json_t *size;
    json_object_foreach (own, name, size)
        if (!json_object_get(usual, name) && !naming_looks_temporary(name))
            return;
    json_object_foreach (usual, name, size)
        if (!json_object_get(own, name) &&
            json_object_get(json_object_get(earliest, "sizes"), name))
            entry_set_problem(entry, "it lacks %s, which %s has", name, text_of(previous, "name"));
}

/* Older ones may have gained files since, so only the newest are compared. */
static void compare_newest(json_t *entries)
{
    for (size_t i = json_array_size(entries); i-- > 1;) {
        json_t *entry = json_array_get(entries, i);
        if (position_has_order(entry) && !naming_matches(text_of(entry, "layout"), LAYOUT_EXPORT
                                                         "|" LAYOUT_TENSORFLOW "|" LAYOUT_VERSION
                                                         "|" LAYOUT_DEEPSPEED "|trainer|dcp"))
            compare_with_earlier(entry, json_array_get(entries, i - 1),
                                 json_array_get(entries, i > 1 ? i - 2 : 0));
        if (entry_is_whole(entry))
            return;
    }
}

json_t *grouping_list(const char *directory, const json_t *names, struct error *error)
{
    json_auto_t *groups = json_object();
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!add_name(&(struct grouping){directory, names, groups}, text_at(names, i), error))
            return NULL;
    json_t *entries = json_array();
    const char *name;
    json_t *entry;
    json_object_foreach (groups, name, entry)
        if (inspect(entry) || !has_text(entry, "layout", LAYOUT_PLAIN))
            json_array_append(entries, entry);
    deepspeed_follow_latest(directory, entries);
    rows_sort(entries, position_compare);
    compare_newest(entries);
    return entries;
}

json_t *grouping_take(const char *directory, const char *name)
{
    json_t *entry = entry_new(directory, name, LAYOUT_PLAIN);
    entry_add_file(entry, text_of(entry, "path"), "");
    if (!inspect(entry)) {
        position_read_name(entry, name, CONVENTION_NONE);
        position_doubt_if_zero_is_saved(entry);
    }
    return entry;
}
