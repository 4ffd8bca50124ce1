/* The daemon verifies and holds a checkpoint, and this process copies it with the user's rights. */
#include <string.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/command_table.h"
#include "client/cli/files/tree.h"
#include "client/cli/formats/tfstate.h"
#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/layouts/export_manifest.h"
#include "client/cli/layouts/tensorflow.h"
#include "client/cli/results/result.h"
#include "client/lib/base/files.h"
#include "client/lib/calls/reader.h"
#include "client/lib/connection/client.h"
#include "client/lib/paths/pending_output.h"
#include "common/scope.h"
#include "common/text.h"

#define scoped_staging SCOPED(pending_output_remove) struct pending_output

struct exporting {
    struct invocation *invocation;
    pb_Restored held;
    struct copier copier;
    char written[PATH_MAX];
};

static bool choose(struct invocation *invocation, pb_Choice *choice, struct error *error)
{
    const pb_Selection *selection = &invocation->selection;
    SET_TEXT(choice->series, invocation_series(invocation));
    choice->which_which = invocation->best ? pb_Choice_best_tag : 0;
    if (!selection->has_id)
        return true;
    choice->which_which = pb_Choice_id_tag;
    choice->id = selection->id;
    json_auto_t *rows = invocation_ask(invocation, pb_Request_list_checkpoints_tag, error);
    if (!selection->has_series)
        SET_TEXT(choice->series, text_of(json_array_get(rows, 0), "series"));
    return rows != NULL;
}

static bool hold(struct exporting *exporting, struct error *error)
{
    struct channel *channel = exporting->invocation->channel;
    pb_Read request = {.selection = exporting->invocation->selection};
    if (!client_check_sees_state_dir(&channel->welcome, error) ||
        !choose(exporting->invocation, &request.choice, error) ||
        !reader_ask(channel, &request, error))
        return false;
    exporting->held = channel->reply.restored;
    return exporting->held.has_checkpoint ||
           fail(error, ERROR_INVALID,
                "\"%s\" has no checkpoint in the series \"%s\"; see `epochctl ls`",
                request.selection.job, request.choice.series);
}

static bool fill_in(const pb_Checkpoint *checkpoint, const char *template,
                    struct filled_template *filled, struct error *error)
{
    epochd_metric metrics[LIMIT_METRICS];
    for (size_t i = 0; i < checkpoint->metrics_count; i++)
        metrics[i] = (epochd_metric){checkpoint->metrics[i].name, checkpoint->metrics[i].value};
    epochd_output_options values = {
        .epoch = checkpoint->position.epoch,
        .step = checkpoint->position.has_step ? checkpoint->position.step : EPOCHD_UNSET,
        .metrics = metrics,
        .metric_count = checkpoint->metrics_count,
        .integers = &(epochd_metric){"id", (double)checkpoint->id},
        .integer_count = 1};
    return template_fill(template, &values, filled, error);
}

static bool open_staging(struct pending_output *staging, const struct filled_template *filled,
                         struct error *error)
{
    return pending_output_plan(staging, filled, error) &&
           pending_output_open(staging, staging->target, (uint64_t)clock_steady_ns(), error);
}

/* The directory of each part that has files, by its name within the export. */
static bool list_parts(const struct exporting *exporting, json_t *parts, struct error *error)
{
    struct channel *channel = exporting->invocation->channel;
    json_object_set_new(parts, "", json_string(exporting->held.path));
    for (uint32_t rank = 0; rank < exporting->held.checkpoint.world_size; rank++) {
        channel_request(channel, pb_Request_open_shard_tag)->open_shard =
            (pb_OpenShard){exporting->held.checkpoint.id, rank};
        if (!channel_call(channel, pb_Reply_shard_tag, error))
            return false;
        char name[64];
        text_format(name, sizeof name, EXPORT_SHARDS_NAME "/%u", rank);
        if (!channel->reply.shard.empty)
            json_object_set_new(parts, name, json_string(channel->reply.shard.path));
    }
    return true;
}

static bool copy_parts(struct exporting *exporting, json_t *parts, const char *to,
                       struct error *error)
{
    json_auto_t *sizes = json_object();
    const char *name;
    json_t *from;
    json_object_foreach (parts, name, from)
        if (!tree_measure(json_string_value(from), name, sizes, error))
            return false;
    exporting->copier.total_bytes = tree_total(sizes);
    json_object_foreach (parts, name, from) {
        char path[PATH_MAX];
        if (!files_join(path, to, name) || !files_make_path(path))
            return fail_errno(error, "cannot write in %s", to);
        if (!copier_copy(&exporting->copier, json_string_value(from), path, name, error))
            return false;
    }
    return true;
}

static bool check_is_free(const char *path, struct error *error)
{
    struct error ignored;
    json_auto_t *names = path_list(path, &ignored);
    return (names ? json_array_size(names) == 0 : access(path, F_OK) < 0) ||
           fail(error, ERROR_INVALID,
                "%s exists; remove it, or give another path, such as DIR/ckpt-{epoch}", path);
}

static bool export_plainly(struct exporting *exporting, const json_t *contents, struct error *error)
{
    struct filled_template filled;
    scoped_staging staging = {0};
    json_auto_t *parts = json_object();
    if (!fill_in(&exporting->held.checkpoint, exporting->invocation->path, &filled, error) ||
        !check_is_free(filled.path, error) || !list_parts(exporting, parts, error) ||
        !open_staging(&staging, &filled, error))
        return false;
    text_copy(exporting->written, PATH_MAX, staging.target);
    return copy_parts(exporting, parts, staging.path, error) &&
           export_manifest_write(staging.path, contents, exporting->copier.copied, error) &&
           check_is_free(staging.target, error) && pending_output_publish(&staging, error);
}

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
    json_auto_t *there = tensorflow_candidate(directory, names, stem);
    return json_array_size(json_object_get(there, "files")) == 0 ||
           fail(error, ERROR_INVALID,
                "%s has a checkpoint %s already; give another --prefix, such as ckpt-{epoch}",
                directory, stem);
}

static bool place_in(struct filled_template *filled, const char *directory, const char *name,
                     struct error *error)
{
    filled->fixed_length = files_join(filled->path, directory, name) ? strlen(filled->path) : 0;
    return filled->fixed_length || fail_errno(error, "cannot write in %s", directory);
}

static bool publish_files(struct exporting *exporting, const json_t *candidate,
                          const char *directory, const char *stem, struct error *error)
{
    struct filled_template filled;
    scoped_staging staging = {0};
    if (!place_in(&filled, directory, stem, error) || !open_staging(&staging, &filled, error))
        return false;
    text_copy(exporting->written, PATH_MAX, staging.target);
    exporting->copier.total_bytes = tree_total(json_object_get(candidate, "sizes"));
    const json_t *files = json_object_get(candidate, "files");
    for (size_t i = 0; i < json_array_size(files); i++) {
        char to[2 * PATH_MAX];
        text_format(to, sizeof to, "%s%s", staging.path,
                    files_name(text_at(files, i)) + strlen(text_of(candidate, "stem")));
        if (!copier_copy(&exporting->copier, text_at(files, i), to, "", error))
            return false;
    }
    return pending_output_publish(&staging, error);
}

/* TensorFlow sees it once the state file, which is replaced last, names it. */
static bool export_for_tensorflow(struct exporting *exporting, struct error *error)
{
    const struct invocation *invocation = exporting->invocation;
    const char *state_file = invocation->state_file ? invocation->state_file : TFSTATE_DEFAULT_NAME;
    json_auto_t *candidate = find_tensorflow(exporting->held.path, error);
    if (!candidate)
        return false;
    if (!text_after(exporting->held.path, text_of(candidate, "path")) ||
        strstr(text_of(candidate, "path"), "/../"))
        return fail(error, ERROR_INVALID,
                    "this checkpoint's state file names %s, which is not in it",
                    text_of(candidate, "path"));
    if (!candidate_is_whole(candidate))
        return fail(error, ERROR_INVALID, "%s was saved incomplete: %s", text_of(candidate, "name"),
                    text_of(candidate, "problem"));

    struct filled_template directory;
    struct filled_template stem;
    struct filled_template state_path;
    text_copy(stem.path, PATH_MAX, text_of(candidate, "stem"));
    if (!fill_in(&exporting->held.checkpoint, invocation->path, &directory, error) ||
        (invocation->prefix &&
         !fill_in(&exporting->held.checkpoint, invocation->prefix, &stem, error)) ||
        !check_stem(stem.path, directory.path, state_file, error) ||
        !place_in(&state_path, directory.path, state_file, error))
        return false;
    json_auto_t *state =
        access(state_path.path, F_OK) == 0 ? tfstate_read(state_path.path, error) : tfstate_new();
    if (!state)
        return false;
    json_auto_t *prefix = tensorflow_prefix(candidate, stem.path);
    tfstate_add(state, json_string_value(prefix));
    scoped_staging staging = {0};
    return publish_files(exporting, candidate, directory.path, stem.path, error) &&
           open_staging(&staging, &state_path, error) &&
           tfstate_write(state, staging.path, error) && pending_output_publish(&staging, error);
}

json_t *command_export(struct invocation *invocation, struct error *error)
{
    struct exporting exporting = {.invocation = invocation};
    if (!hold(&exporting, error))
        return NULL;
    json_auto_t *result = report_contents(&exporting.held.checkpoint);
    json_object_set_new(result, "stage", json_integer(exporting.held.stage));
    json_object_set_new(result, "job", json_string(invocation->selection.job));
    bool exported = invocation->tensorflow ? export_for_tensorflow(&exporting, error)
                                           : export_plainly(&exporting, result, error);
    copier_close(&exporting.copier);
    json_object_set_new(result, "path", field_clean_text(exporting.written));
    json_object_set_new(result, "bytes", json_integer((json_int_t)exporting.copier.done_bytes));
    return exported ? json_incref(result) : NULL;
}
