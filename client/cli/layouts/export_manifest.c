#include "client/cli/layouts/export_manifest.h"

#include <fcntl.h>
#include <string.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/candidate/position.h"
#include "client/cli/files/path.h"
#include "client/cli/json/field.h"
#include "client/lib/base/files.h"
#include "common/io.h"
#include "common/scope.h"

enum {
    EXPORT_MANIFEST_FORMAT = 1
};

bool export_manifest_write(const char *directory, const json_t *contents, json_t *files,
                           struct error *error)
{
    json_auto_t *manifest = json_pack("{s:i}", "format", EXPORT_MANIFEST_FORMAT);
    json_object_update(manifest, (json_t *)contents);
    json_object_set(manifest, "files", files);
    char path[PATH_MAX];
    scoped_fd fd = files_join(path, directory, EXPORT_MANIFEST_NAME)
                       ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)
                       : -1;
    size_t size = json_dumpb(manifest, NULL, 0, JSON_INDENT(1));
    scoped_memory char *text = fd < 0 ? NULL : malloc(size);
    return (text && json_dumpb(manifest, text, size, JSON_INDENT(1)) == size &&
            io_write_all(fd, text, size)) ||
           fail_errno(error, "cannot write " EXPORT_MANIFEST_NAME);
}

bool export_manifest_exists(const char *directory)
{
    return path_exists(directory, EXPORT_MANIFEST_NAME);
}

static bool check_fields(json_t *manifest, struct error *error)
{
    if (number_of(manifest, "format") > EXPORT_MANIFEST_FORMAT)
        return fail(error, ERROR_INVALID,
                    "it has format %lld, and this epochctl knows up to %d; upgrade it",
                    number_of(manifest, "format"), EXPORT_MANIFEST_FORMAT);
    json_error_t problem;
    json_int_t number;
    const json_t *step;
    if (json_unpack_ex(manifest, &problem, 0, "{s:I, s:I, s:I, s:o, s:{}, s:{}}", "format", &number,
                       "epoch", &number, "world_size", &number, "step", &step, "metrics",
                       "files") < 0)
        return fail(error, ERROR_INVALID, "%s", problem.text);
    return (json_is_integer(step) && json_integer_value(step) >= 0) || json_is_null(step) ||
           fail(error, ERROR_INVALID, "its step is not a number from 0 up");
}

static json_t *read_manifest(const char *directory, struct error *error)
{
    char path[PATH_MAX];
    size_t size;
    files_join(path, directory, EXPORT_MANIFEST_NAME);
    scoped_memory char *text = files_read(path, LIMIT_EXPORT_MANIFEST_BYTES, &size, error);
    if (!text)
        return NULL;
    json_error_t problem;
    const char *start = text_skip_bom(text);
    json_auto_t *manifest =
        json_loadb(start, size - (size_t)(start - text), JSON_REJECT_DUPLICATES, &problem);
    if (!manifest)
        error_set(error, ERROR_INVALID, "on line %d, %s", problem.line, problem.text);
    else if (check_fields(manifest, error))
        return json_incref(manifest);
    error_set(error, error->code, "cannot use %s: %s", path, error->text);
    return NULL;
}

json_t *export_manifest_candidate(const char *directory, const char *name, struct error *error)
{
    json_auto_t *candidate = candidate_new(directory, name, LAYOUT_EXPORT);
    json_t *manifest = read_manifest(text_of(candidate, "path"), error);
    if (!manifest)
        return NULL;
    json_object_set_new(candidate, "manifest", manifest);
    position_set(candidate, number_of(manifest, "epoch"),
                 has_value(manifest, "step") ? number_of(manifest, "step") : -1);
    candidate_add_file(candidate, text_of(candidate, "path"), "");

    json_t *sizes = json_object_get(candidate, "sizes");
    json_object_del(sizes, EXPORT_MANIFEST_NAME);
    const char *file;
    json_t *listed;
    json_object_foreach (json_object_get(manifest, "files"), file, listed)
        if (!json_equal(json_object_get(sizes, file), json_object_get(listed, "bytes")))
            candidate_set_problem(candidate, "%s is missing, or has another size", file);
    return json_incref(candidate);
}

bool export_manifest_check_copy(const json_t *manifest, const json_t *copied, struct error *error)
{
    const char *file;
    json_t *listed;
    json_object_foreach (json_object_get(manifest, "files"), file, listed)
        if (strcmp(text_of(listed, "xxh128"), text_of(json_object_get(copied, file), "xxh128")) !=
            0)
            return fail(error, ERROR_LOST,
                        "%s has changed since it was exported; if that "
                        "is meant, remove " EXPORT_MANIFEST_NAME,
                        file);
    return true;
}
