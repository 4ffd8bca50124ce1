#include "client/cli/candidate/require.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/files/path.h"
#include "client/cli/formats/python_json.h"
#include "client/cli/formats/truncation.h"
#include "client/cli/json/field.h"
#include "client/lib/base/files.h"
#include "common/text.h"

void require_file(json_t *candidate, const char *patterns, const char *what)
{
    if (!candidate_has_file(candidate, patterns))
        candidate_set_problem(candidate, "it lacks %s", what);
}

void require_note_extent(json_t *ends, const char *name, uint64_t offset, uint64_t size)
{
    bool fits = offset <= INT64_MAX && size <= INT64_MAX - offset;
    json_int_t end = fits ? (json_int_t)(offset + size) : INT64_MAX;
    if (end >= number_of(ends, name))
        json_object_set_new_nocheck(ends, name, json_integer(end));
}

void require_extents(json_t *candidate, const char *directory, json_t *ends)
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
void require_shards(json_t *candidate, const char *before, const char *after)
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

json_t *require_json(json_t *candidate, const char *directory, const char *name)
{
    json_error_t problem = {0};
    json_t *record = python_json_read(directory, name, &problem);
    if (!record && problem.line > 0 && truncation_check(directory, name) != TRUNCATION_FOUND)
        candidate_set_problem(candidate, "%s is not JSON: on line %d, %s", name, problem.line,
                              problem.text);
    return record;
}

void require_path(json_t *candidate, const char *directory, const char *name)
{
    if (!path_exists(directory, name))
        candidate_set_problem(candidate, "it lacks %s", name);
}
