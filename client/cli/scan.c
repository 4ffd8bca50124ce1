#include "client/cli/scan.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "client/cli/entry.h"
#include "client/cli/field.h"
#include "client/cli/receipt.h"
#include "client/cli/rows.h"
#include "client/cli/tensorflow.h"
#include "client/cli/tfstate.h"
#include "client/cli/tree.h"
#include "client/lib/files.h"
#include "proto/scope.h"
#include "proto/text.h"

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

static bool looks_temporary(const char *name)
{
    return strcasestr(name, "tmp") || strcasestr(name, "temp") || strcasestr(name, ".part");
}

static bool match_name(const char *name, struct match *match)
{
    static const char *const layouts[][2] = {{"ckpt-", "ckpt-N"},
                                             {"checkpoint-", "checkpoint-N"},
                                             {"version-", LAYOUT_VERSION},
                                             {"model-", LAYOUT_MODELS}};
    const char *rest = NULL;
    for (size_t i = 0; i < COUNT_OF(layouts) && !rest; i++) {
        rest = text_after(layouts[i][0], name);
        match->layout = layouts[i][1];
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
    match->is_temporary = looks_temporary(rest);
    return !*rest || *rest == '.' || match->is_temporary || tensorflow_is_suffix(rest);
}

bool scan_knows_name(const char *name)
{
    return match_name(name, &(struct match){0});
}

static bool is_link(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}

static bool add_name(json_t *groups, const char *directory, const json_t *names, const char *name,
                     struct error *error)
{
    char path[PATH_MAX];
    struct match match;
    bool matches = match_name(name, &match);
    if (!files_join(path, directory, name))
        return fail_errno(error, "cannot read %s", directory);
    /* A link such as `latest` repeats another entry at best. */
    if (matches ? !match.is_temporary && receipt_is_in(path)
                : !is_link(path) && receipt_is_in(path))
        return json_object_set_new_nocheck(groups, name, receipt_entry(directory, name, error)) ==
               0;
    if (!matches)
        return true;

    json_t *entry = json_object_get(groups, match.group);
    if (*text_of(entry, "stem") || json_object_get(entry, "receipt"))
        return true;
    if (tensorflow_is_suffix(match.role) && strcmp(match.role, ".meta") != 0) {
        json_object_set_new_nocheck(groups, match.group,
                                    tensorflow_entry(directory, names, match.group));
        return true;
    }
    if (!entry) {
        entry = entry_new(directory, match.group, match.layout);
        entry_set_number(entry, name, match.number);
        json_object_set_new_nocheck(groups, match.group, entry);
    }
    if (!match.is_temporary)
        entry_add_file(entry, path, match.role);
    return true;
}

static json_t *sort_entries(json_t *groups)
{
    json_t *entries = json_array();
    for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at))
        json_array_append(entries, json_object_iter_value(at));
    rows_sort(entries, entry_compare);
    return entries;
}

/* Most layouts do not say what belongs in them, but a save that was cut short lacks something. */
static void compare_with_earlier(json_t *entry, const json_t *previous, const json_t *earliest)
{
    json_t *own = json_object_get(entry, "sizes");
    json_t *usual = json_object_get(previous, "sizes");
    const char *name;
    json_t *size;
    json_object_foreach (own, name, size)
        if (!json_object_get(usual, name) && !looks_temporary(name))
            return;
    json_object_foreach (usual, name, size)
        if (!json_object_get(own, name) &&
            json_object_get(json_object_get(earliest, "sizes"), name))
            entry_set_problem(entry, "it lacks %s, which %s has", name, text_of(previous, "name"));
}

/* Older ones may have gained files since, so only the newest are compared. */
static void check_entries(json_t *entries)
{
    bool has_newer = false;
    for (size_t i = json_array_size(entries); i-- > 0;) {
        json_t *entry = json_array_get(entries, i);
        const char *layout = text_of(entry, "layout");
        if (json_array_size(json_object_get(entry, "files")) == 0)
            entry_set_problem(entry, "it has only temporary files");
        else if (strcmp(layout, LAYOUT_VERSION) == 0)
            entry_check_shards(entry, "variables-", ".ckpt");
        else if (i > 0 && !has_newer && strcmp(layout, LAYOUT_EXPORT) != 0 &&
                 strcmp(layout, LAYOUT_TENSORFLOW) != 0)
            compare_with_earlier(entry, json_array_get(entries, i - 1),
                                 json_array_get(entries, i > 1 ? i - 2 : 0));
        has_newer |= entry_is_whole(entry);
    }
}

json_t *scan_names(const char *directory, struct error *error)
{
    json_auto_t *names = tree_list(directory, error);
    json_auto_t *groups = json_object();
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!add_name(groups, directory, names, text_at(names, i), error))
            return NULL;
    json_t *entries = names ? sort_entries(groups) : NULL;
    check_entries(entries);
    return entries;
}

json_t *scan_directory(const char *directory, const char *state_file, struct error *error)
{
    if (!state_file && receipt_is_in(directory)) {
        json_t *entry = receipt_entry("", directory, error);
        return entry ? json_pack("[o]", entry) : NULL;
    }
    char path[PATH_MAX];
    struct stat status;
    bool has_state = files_join(path, directory, TFSTATE_DEFAULT_NAME) &&
                     lstat(path, &status) == 0 && !tree_is_directory(path);
    if (state_file || has_state)
        return tensorflow_entries(directory, state_file ? state_file : TFSTATE_DEFAULT_NAME, error);
    return scan_names(directory, error);
}
