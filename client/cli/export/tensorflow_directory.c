#include "client/cli/export/tensorflow_directory.h"

#include <string.h>
#include <unistd.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/files/path.h"
#include "client/cli/files/tree.h"
#include "client/cli/formats/tfstate.h"
#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/layouts/tensorflow.h"
#include "client/lib/base/files.h"

/* The one that a state file names as the newest, or else the only one. */
static json_t *find_tensorflow(const char *directory, struct error *error)
{
    json_auto_t *names = path_list(directory, error);
    json_auto_t *found = json_array();
    for (size_t i = 0; i < json_array_size(names); i++) {
        char name[NAME_MAX + 1];
        text_copy(name, sizeof name, text_at(names, i));
        if (strcmp(name, TFSTATE_DEFAULT_NAME) == 0) {
            json_auto_t *named = tensorflow_candidates(directory, name, error);
            return json_incref(rows_last(named));
        }
        char *extension = strrchr(name, '.');
        if (extension && strcmp(extension, ".index") == 0) {
            *extension = '\0';
            json_array_append_new(found, tensorflow_candidate(directory, names, name));
        }
    }
    if (names && json_array_size(found) != 1)
        error_set(error, ERROR_INVALID,
                  "this checkpoint has %zu of TensorFlow's at its top, not one; export it without "
                  "--tensorflow",
                  json_array_size(found));
    return json_array_size(found) == 1 ? json_incref(json_array_get(found, 0)) : NULL;
}

static bool check_stem(const char *stem, const char *directory, const char *state_file,
                       struct error *error)
{
    if (!*stem || strpbrk(stem, "/*?[\\"))
        return fail(error, ERROR_INVALID,
                    "the prefix \"%s\" must be a name, with none of / * ? [ \\", stem);
    const char *rest = text_after(stem, state_file);
    if (rest && (!*rest || tensorflow_is_suffix(rest)))
        return fail(error, ERROR_INVALID,
                    "the prefix \"%s\" collides with the state file \"%s\"; give another --prefix "
                    "or --state-file",
                    stem, state_file);
    struct error ignored;
    json_auto_t *names = path_list(directory, &ignored);
    json_auto_t *existing = tensorflow_candidate(directory, names, stem);
    return candidate_file_count(existing) == 0 ||
           fail(error, ERROR_INVALID,
                "%s has a checkpoint %s already; give another --prefix, such as ckpt-{epoch}",
                directory, stem);
}

static bool make_target_path(struct filled_template *filled, const char *directory,
                             const char *name, struct error *error)
{
    filled->fixed_length = files_join(filled->path, directory, name) ? strlen(filled->path) : 0;
    return filled->fixed_length || fail_errno(error, "cannot write in %s", directory);
}

static bool publish_files(struct exporter *exporter, const json_t *candidate, const char *directory,
                          const char *stem, struct error *error)
{
    struct filled_template filled;
    scoped_pending_output output = {0};
    if (!make_target_path(&filled, directory, stem, error) ||
        !exporter_open_output(&output, &filled, error))
        return false;
    text_copy(exporter->written_path, PATH_MAX, output.target);
    exporter->copier.total_bytes = tree_total(json_object_get(candidate, "sizes"));
    const json_t *files = json_object_get(candidate, "files");
    for (size_t i = 0; i < json_array_size(files); i++) {
        char to[2 * PATH_MAX];
        text_format(to, sizeof to, "%s%s", output.path,
                    files_name(text_at(files, i)) + strlen(text_of(candidate, "stem")));
        if (!copier_copy(&exporter->copier, text_at(files, i), to, "", error))
            return false;
    }
    return pending_output_publish(&output, error);
}

/* TensorFlow sees it once the state file, which is replaced last, names it. */
bool export_to_tensorflow_directory(struct exporter *exporter, struct error *error)
{
    const struct invocation *invocation = exporter->invocation;
    const char *state_file = invocation->state_file ? invocation->state_file : TFSTATE_DEFAULT_NAME;
    json_auto_t *candidate = find_tensorflow(exporter->leased.path, error);
    if (!candidate)
        return false;
    if (!text_after(exporter->leased.path, text_of(candidate, "path")) ||
        strstr(text_of(candidate, "path"), "/../"))
        return fail(error, ERROR_INVALID,
                    "this checkpoint's state file names %s, which is not in it",
                    text_of(candidate, "path"));
    if (!candidate_is_complete(candidate))
        return fail(error, ERROR_INVALID, "%s was saved incomplete: %s", text_of(candidate, "name"),
                    text_of(candidate, "problem"));

    struct filled_template directory;
    struct filled_template stem;
    struct filled_template state_path;
    text_copy(stem.path, PATH_MAX, text_of(candidate, "stem"));
    if (!exporter_fill_template(exporter, invocation->path, &directory, error) ||
        (invocation->prefix &&
         !exporter_fill_template(exporter, invocation->prefix, &stem, error)) ||
        !check_stem(stem.path, directory.path, state_file, error) ||
        !make_target_path(&state_path, directory.path, state_file, error))
        return false;
    json_auto_t *state =
        access(state_path.path, F_OK) == 0 ? tfstate_read(state_path.path, error) : tfstate_new();
    if (!state)
        return false;
    json_auto_t *prefix = tensorflow_prefix(candidate, stem.path);
    tfstate_add(state, json_string_value(prefix));
    scoped_pending_output output = {0};
    return publish_files(exporter, candidate, directory.path, stem.path, error) &&
           exporter_open_output(&output, &state_path, error) &&
           tfstate_write(state, output.path, error) && pending_output_publish(&output, error);
}
