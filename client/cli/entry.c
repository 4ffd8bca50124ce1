#include "client/cli/entry.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "client/cli/field.h"
#include "client/cli/naming.h"
#include "client/cli/position.h"
#include "client/cli/report.h"
#include "client/cli/tree.h"
#include "client/lib/files.h"
#include "common/text.h"

json_t *entry_new(const char *directory, const char *name, const char *layout)
{
    char path[PATH_MAX];
    json_t *entry =
        json_pack("{s:o, s:o, s:s, s:n, s:[], s:{}}", "name", json_string_nocheck(name), "home",
                  json_string_nocheck(directory), "layout", layout, "problem", "files", "sizes");
    position_clear(entry);
    json_object_set_new(entry, "path",
                        json_string_nocheck(files_join(path, directory, name) ? path : directory));
    return entry;
}

void entry_add_file(json_t *entry, const char *path, const char *name)
{
    json_t *sizes = json_object_get(entry, "sizes");
    size_t known = json_object_size(sizes);
    struct error error;
    json_array_append_new(json_object_get(entry, "files"), json_string_nocheck(path));
    if (!tree_measure(path, name, sizes, &error))
        entry_set_problem(entry, "%s", error.text);
    else if (tree_is_directory(path) ? json_object_size(sizes) == known
                                     : number_of(sizes, name) == 0)
        entry_set_problem(entry, "%s is empty", files_name(path));
}

void entry_set_problem(json_t *entry, const char *format, ...)
{
    char text[LIMIT_TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (entry_is_whole(entry))
        json_object_set_new(entry, "problem", report_name(text));
}

bool entry_is_whole(const json_t *entry)
{
    return json_is_null(json_object_get(entry, "problem"));
}

bool entry_has_file(const json_t *entry, const char *patterns)
{
    const char *name;
    json_t *size;
    json_object_foreach (json_object_get(entry, "sizes"), name, size)
        if (naming_matches(name, patterns))
            return true;
    return false;
}

void entry_require(json_t *entry, const char *patterns, const char *what)
{
    if (!entry_has_file(entry, patterns))
        entry_set_problem(entry, "it lacks %s", what);
}

void entry_note_extent(json_t *ends, const char *name, uint64_t offset, uint64_t size)
{
    bool fits = offset <= INT64_MAX && size <= INT64_MAX - offset;
    json_int_t end = fits ? (json_int_t)(offset + size) : INT64_MAX;
    if (end >= number_of(ends, name))
        json_object_set_new_nocheck(ends, name, json_integer(end));
}

void entry_check_extents(json_t *entry, const char *directory, json_t *ends)
{
    const char *name;
    json_t *end;
    json_object_foreach (ends, name, end) {
        char path[PATH_MAX];
        struct stat status;
        if (!files_join(path, directory, name) || stat(path, &status) < 0)
            entry_set_problem(entry, "it lacks %s", name);
        else if (status.st_size < json_integer_value(end))
            entry_set_problem(entry, "%s is cut short", name);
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
void entry_check_shards(json_t *entry, const char *before, const char *after)
{
    json_auto_t *indices = json_object();
    uint64_t expected = 0;
    const char *name;
    json_t *size;
    json_object_foreach (json_object_get(entry, "sizes"), name, size) {
        uint64_t index;
        uint64_t count;
        if (!parse_shard(name, before, after, &index, &count))
            continue;
        if ((expected && count != expected) || index > count)
            entry_set_problem(entry, "its shards disagree on how many there are");
        if (json_integer_value(size) == 0)
            entry_set_problem(entry, "shard %" PRIu64 " is empty", index);
        expected = count;
        /* The first of one numbering and the last of the other take the same place. */
        char key[32];
        text_format(key, sizeof key, "%" PRIu64, index == count ? 0 : index);
        json_object_set(indices, key, json_true());
    }
    if (expected == 0)
        entry_set_problem(entry, "it has no shards");
    else if (json_object_size(indices) != expected)
        entry_set_problem(entry, "it has %zu of its %" PRIu64 " shards", json_object_size(indices),
                          expected);
}

json_t *entry_report(const json_t *entry)
{
    return json_pack(
        "{s:o, s:o, s:O, s:O, s:O, s:I, s:b, s:O}", "name", report_name(text_of(entry, "name")),
        "path", report_name(text_of(entry, "path")), "layout", json_object_get(entry, "layout"),
        "epoch", json_object_get(entry, "epoch"), "step", json_object_get(entry, "step"), "bytes",
        (json_int_t)tree_total(json_object_get(entry, "sizes")), "ok", entry_is_whole(entry),
        "problem", json_object_get(entry, "problem"));
}
