#include "client/cli/candidate/candidate.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "client/cli/candidate/position.h"
#include "client/cli/files/filename.h"
#include "client/cli/files/tree.h"
#include "client/cli/json/field.h"
#include "client/cli/results/result.h"
#include "client/lib/base/files.h"
#include "common/text.h"

json_t *candidate_new(const char *directory, const char *name, const char *layout)
{
    char path[PATH_MAX];
    json_t *candidate =
        json_pack("{s:o, s:o, s:s, s:n, s:[], s:{}}", "name", json_string_nocheck(name), "home",
                  json_string_nocheck(directory), "layout", layout, "problem", "files", "sizes");
    position_clear(candidate);
    json_object_set_new(candidate, "path",
                        json_string_nocheck(files_join(path, directory, name) ? path : directory));
    return candidate;
}

void candidate_add_file(json_t *candidate, const char *path, const char *name)
{
    json_t *sizes = json_object_get(candidate, "sizes");
    size_t known = json_object_size(sizes);
    struct error error;
    json_array_append_new(json_object_get(candidate, "files"), json_string_nocheck(path));
    if (!tree_measure(path, name, sizes, &error))
        candidate_set_problem(candidate, "%s", error.text);
    else if (path_is_directory(path) ? json_object_size(sizes) == known
                                     : number_of(sizes, name) == 0)
        candidate_set_problem(candidate, "%s is empty", files_name(path));
}

void candidate_set_problem(json_t *candidate, const char *format, ...)
{
    char text[LIMIT_TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(text, sizeof text, format, arguments);
    va_end(arguments);
    if (candidate_is_whole(candidate))
        json_object_set_new(candidate, "problem", field_clean_text(text));
}

bool candidate_is_whole(const json_t *candidate)
{
    return json_is_null(json_object_get(candidate, "problem"));
}

bool candidate_has_file(const json_t *candidate, const char *patterns)
{
    const char *name;
    json_t *size;
    json_object_foreach (json_object_get(candidate, "sizes"), name, size)
        if (filename_matches(name, patterns))
            return true;
    return false;
}

void candidate_require(json_t *candidate, const char *patterns, const char *what)
{
    if (!candidate_has_file(candidate, patterns))
        candidate_set_problem(candidate, "it lacks %s", what);
}

void candidate_note_extent(json_t *ends, const char *name, uint64_t offset, uint64_t size)
{
    bool fits = offset <= INT64_MAX && size <= INT64_MAX - offset;
    json_int_t end = fits ? (json_int_t)(offset + size) : INT64_MAX;
    if (end >= number_of(ends, name))
        json_object_set_new_nocheck(ends, name, json_integer(end));
}

void candidate_check_extents(json_t *candidate, const char *directory, json_t *ends)
{
    const char *name;
    json_t *end;
    json_object_foreach (ends, name, end) {
        char path[PATH_MAX];
        struct stat status;
        if (!files_join(path, directory, name) || stat(path, &status) < 0)
            candidate_set_problem(candidate, "it lacks %s", name);
        else if (status.st_size < json_integer_value(end))
            candidate_set_problem(candidate, "%s is cut short", name);
    }
}

static bool parse_shard(const char *name, const char *before, const char *after, uint64_t *index,
                        uint64_t *count)
{
    const char *at = text_after(before, name);
    at = at ? text_read_number(at, index) : NULL;
    at = at ? text_after("-of-", at) : NULL;
    at = at ? text_read_number(at, count) : NULL;
    return at && strcmp(at, after) == 0;
}

/* They may be numbered from 0 or from 1. */
void candidate_check_shards(json_t *candidate, const char *before, const char *after)
{
    json_auto_t *indices = json_object();
    uint64_t expected = 0;
    const char *name;
    json_t *size;
    json_object_foreach (json_object_get(candidate, "sizes"), name, size) {
        uint64_t index;
        uint64_t count;
        if (!parse_shard(name, before, after, &index, &count))
            continue;
        if ((expected && count != expected) || index > count)
            candidate_set_problem(candidate, "its shards disagree on how many there are");
        if (json_integer_value(size) == 0)
            candidate_set_problem(candidate, "shard %" PRIu64 " is empty", index);
        expected = count;
        /* The first of one numbering and the last of the other take the same place. */
        char key[32];
        text_format(key, sizeof key, "%" PRIu64, index == count ? 0 : index);
        json_object_set(indices, key, json_true());
    }
    if (expected == 0)
        candidate_set_problem(candidate, "it has no shards");
    else if (json_object_size(indices) != expected)
        candidate_set_problem(candidate, "it has %zu of its %" PRIu64 " shards",
                              json_object_size(indices), expected);
}

json_t *candidate_to_result(const json_t *candidate)
{
    return json_pack(
        "{s:o, s:o, s:O, s:O, s:O, s:I, s:b, s:O}", "name",
        field_clean_text(text_of(candidate, "name")), "path",
        field_clean_text(text_of(candidate, "path")), "layout",
        json_object_get(candidate, "layout"), "epoch", json_object_get(candidate, "epoch"), "step",
        json_object_get(candidate, "step"), "bytes",
        (json_int_t)tree_total(json_object_get(candidate, "sizes")), "ok",
        candidate_is_whole(candidate), "problem", json_object_get(candidate, "problem"));
}
