#include "client/cli/candidate/candidate.h"

#include <stdarg.h>

#include "client/cli/candidate/position.h"
#include "client/cli/files/filename.h"
#include "client/cli/files/path.h"
#include "client/cli/files/tree.h"
#include "client/cli/json/field.h"
#include "client/lib/base/files.h"

json_t *candidate_new(const char *directory, const char *name, const char *layout)
{
    char path[PATH_MAX];
    json_t *candidate =
        json_pack("{s:o, s:o, s:s, s:n, s:[], s:{}}", "name", json_string_nocheck(name), "found_in",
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
    if (candidate_is_complete(candidate))
        json_object_set_new(candidate, "problem", field_clean_text(text));
}

bool candidate_is_complete(const json_t *candidate)
{
    return json_is_null(json_object_get(candidate, "problem"));
}

size_t candidate_file_count(const json_t *candidate)
{
    return json_array_size(json_object_get(candidate, "files"));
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

json_t *candidate_to_result(const json_t *candidate)
{
    return json_pack(
        "{s:o, s:o, s:O, s:O, s:O, s:I, s:b, s:O}", "name",
        field_clean_text(text_of(candidate, "name")), "path",
        field_clean_text(text_of(candidate, "path")), "layout",
        json_object_get(candidate, "layout"), "epoch", json_object_get(candidate, "epoch"), "step",
        json_object_get(candidate, "step"), "bytes",
        (json_int_t)tree_total(json_object_get(candidate, "sizes")), "ok",
        candidate_is_complete(candidate), "problem", json_object_get(candidate, "problem"));
}
