/* An import is a launch like any other, which saves once. It has a rank for each shard. */
#include <fcntl.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/files/tree.h"
#include "client/cli/formats/tfstate.h"
#include "client/cli/import/source.h"
#include "client/cli/json/field.h"
#include "client/cli/layouts/export_manifest.h"
#include "client/cli/layouts/tensorflow.h"
#include "client/cli/results/result.h"
#include "client/cli/scan/identify.h"
#include "client/cli/terminal/progress.h"
#include "client/lib/base/files.h"
#include "client/lib/calls/join.h"
#include "client/lib/job/series.h"
#include "common/io.h"
#include "common/scope.h"
#include "common/text.h"

struct rank {
    const char *name;
    epochd_join_options options;
    pthread_t thread;
    epochd_job *job;
    epochd_backup *backup;
    struct error error;
};

struct importing {
    const struct invocation *invocation;
    const json_t *candidate, *manifest;
    char shards[PATH_MAX]; /* their directory, or empty */
    struct rank *ranks;
    int64_t world_size;
    atomic_bool called_off;
    bool committing; /* by then only one thread is left */
    struct copier copier;
};

static bool check(epochd_status status, struct error *error)
{
    if (status)
        *error = *api_error();
    return status == EPOCHD_OK;
}

static int is_called_off(void *context)
{
    const struct importing *importing = context;
    if (importing->committing)
        progress_tick();
    return importing->called_off;
}

static void *join_rank(void *argument)
{
    struct rank *rank = argument;
    if (!check(job_join(rank->name, &rank->options, true, &rank->job), &rank->error))
        ((struct importing *)rank->options.context)->called_off = true;
    return NULL;
}

static bool join_all(struct importing *importing, struct error *error)
{
    const struct invocation *invocation = importing->invocation;
    char launch_id[64];
    text_format(launch_id, sizeof launch_id, "import-%d-%jd", getpid(),
                (intmax_t)clock_steady_ns());
    epochd_join_options options = EPOCHD_JOIN_OPTIONS_INIT;
    options.world_size = importing->world_size;
    options.fingerprint = text_of(importing->manifest, "fingerprint");
    options.launch_id = launch_id;
    options.address = invocation->connection.address;
    options.timeout = (double)invocation->connection.timeout_ms / 1000;
    options.interrupted = is_called_off;
    options.context = importing;

    int errnum = 0;
    for (options.rank = 0; options.rank < importing->world_size && !errnum;
         options.rank += !errnum) {
        struct rank *rank = &importing->ranks[options.rank];
        *rank = (struct rank){.name = invocation->selection.job, .options = options};
        errnum = pthread_create(&rank->thread, NULL, join_rank, rank);
    }
    if (errnum) {
        importing->called_off = true;
        error_set_system(error, errnum, "cannot start a thread for each shard");
    }
    for (int64_t i = 0; i < options.rank; i++) {
        const struct rank *rank = &importing->ranks[i];
        pthread_join(rank->thread, NULL);
        if (rank->error.code && rank->error.code != ERROR_INTERRUPTED)
            *error = rank->error;
    }
    return !importing->called_off;
}

static bool choose_stage(struct importing *importing, struct error *error)
{
    int64_t stage = importing->invocation->stage;
    if (stage == EPOCHD_UNSET)
        stage = number_of(importing->manifest, "stage");
    if (stage < 0 || stage >= UINT32_MAX)
        return fail(error, ERROR_INVALID, "there is no stage %jd; they count from 0",
                    (intmax_t)stage);
    for (int64_t i = 0; i < importing->world_size; i++)
        importing->ranks[i].job->join_request.stage = (uint32_t)stage;
    return true;
}

static bool begin_all(struct importing *importing, struct error *error)
{
    epochd_metric metrics[LIMIT_METRICS + 1];
    epochd_save_options options = EPOCHD_SAVE_OPTIONS_INIT;
    const json_t *step = json_object_get(importing->candidate, "step");
    options.step = json_is_integer(step) ? json_integer_value(step) : EPOCHD_UNSET;
    options.series = invocation_series(importing->invocation);
    options.metrics = metrics;
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(importing->manifest, "metrics"), name, value)
        if (options.metric_count < COUNT_OF(metrics))
            metrics[options.metric_count++] =
                (epochd_metric){name, json_is_number(value) ? json_number_value(value) : NAN};

    int64_t epoch = number_of(importing->candidate, "epoch");
    for (struct rank *rank = importing->ranks; rank < importing->ranks + importing->world_size;
         rank++)
        if (!check(epochd_backup_begin(rank->job, epoch == INITIAL_EPOCH ? EPOCHD_INITIAL : epoch,
                                       &options, &rank->backup),
                   error))
            return false;
    return true;
}

static bool copy_into(struct importing *importing, const char *from, const char *directory,
                      struct error *error)
{
    char to[PATH_MAX];
    return (files_join(to, directory, files_name(from)) ||
            fail_errno(error, "cannot copy %s", from)) &&
           copier_copy(&importing->copier, from, to, files_name(from), error);
}

static bool copy_shard(struct importing *importing, const char *name, struct error *error)
{
    uint64_t rank;
    char from[PATH_MAX];
    char label[PATH_MAX];
    const char *to;
    if (!text_to_number(name, (uint64_t)importing->world_size - 1, &rank) ||
        !files_join(from, importing->shards, name) || !files_join(label, EXPORT_SHARDS_NAME, name))
        return fail(error, ERROR_INVALID, "\"%s\" in %s is not the shard of a rank", name,
                    importing->shards);
    return check(epochd_backup_shard(importing->ranks[rank].backup, &to), error) &&
           copier_copy(&importing->copier, from, to, label, error);
}

static bool copy_export(struct importing *importing, const char *to, struct error *error)
{
    const char *directory = text_of(importing->candidate, "path");
    json_auto_t *names = path_list(directory, error);
    json_auto_t *shards = importing->shards[0] ? path_list(importing->shards, error) : json_array();
    if (!names || !shards)
        return false;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = text_at(names, i);
        char from[PATH_MAX];
        if (strcmp(name, EXPORT_MANIFEST_NAME) != 0 && strcmp(name, EXPORT_SHARDS_NAME) != 0 &&
            !(files_join(from, directory, name) && copy_into(importing, from, to, error)))
            return false;
    }
    for (size_t i = 0; i < json_array_size(shards); i++)
        if (!copy_shard(importing, text_at(shards, i), error))
            return false;
    return export_manifest_check_copy(importing->manifest, importing->copier.copied, error);
}

/* So that tf.train.latest_checkpoint() finds it in the restored directory. */
static bool add_state_file(const json_t *candidate, const char *directory, struct error *error)
{
    json_auto_t *state = tfstate_new();
    json_auto_t *prefix = tensorflow_prefix(candidate, text_of(candidate, "stem"));
    tfstate_add(state, json_string_value(prefix));
    char path[PATH_MAX];
    files_join(path, directory, TFSTATE_DEFAULT_NAME);
    return tfstate_write(state, path, error);
}

/* So that load_checkpoint() finds it in the restored directory. */
static bool copy_as_tag(struct importing *importing, const char *from, const char *to,
                        struct error *error)
{
    char resolved[PATH_MAX];
    char path[PATH_MAX];
    if (!realpath(from, resolved) || !files_join(path, to, DEEPSPEED_LATEST))
        return fail_errno(error, "cannot copy %s", from);
    if (!copy_into(importing, resolved, to, error))
        return false;
    const char *tag = files_name(resolved);
    scoped_fd fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return (fd >= 0 && io_write_all(fd, tag, strlen(tag))) ||
           fail_errno(error, "cannot write %s", path);
}

static bool copy_all(struct importing *importing, struct error *error)
{
    const json_t *candidate = importing->candidate;
    const json_t *files = json_object_get(candidate, "files");
    const char *to = epochd_backup_path(importing->ranks[0].backup);
    importing->copier.total_bytes = tree_total(json_object_get(candidate, "sizes"));
    if (importing->manifest)
        return copy_export(importing, to, error);
    if (has_text(candidate, "layout", LAYOUT_DEEPSPEED) && json_array_size(files) == 1)
        return copy_as_tag(importing, text_at(files, 0), to, error);
    if (json_array_size(files) == 1 && path_is_directory(text_at(files, 0)))
        return copier_copy(&importing->copier, text_at(files, 0), to, "", error);
    for (size_t i = 0; i < json_array_size(files); i++)
        if (!copy_into(importing, text_at(files, i), to, error))
            return false;
    return !*text_of(candidate, "stem") || add_state_file(candidate, to, error);
}

static bool commit_all(struct importing *importing, struct error *error)
{
    importing->committing = true;
    progress_begin("Committing");
    for (int64_t i = 0; i < importing->world_size; i++)
        if (!check(epochd_backup_end(importing->ranks[i].backup), error))
            return false;
    return check(epochd_wait(importing->ranks[0].job), error);
}

static json_t *report_import(const struct importing *importing)
{
    epochd_job *chief = importing->ranks[0].job;
    for (const char *warning; (warning = epochd_next_warning(chief));)
        invocation_warn(warning);
    const json_t *candidate = importing->candidate;
    const char *series = invocation_series(importing->invocation);
    return json_pack(
        "{s:s, s:I, s:s, s:O, s:O, s:o, s:I}", "job", importing->invocation->selection.job, "id",
        (json_int_t)series_find(&chief->series, series)->newest_id, "series", series, "epoch",
        json_object_get(candidate, "epoch"), "step", json_object_get(candidate, "step"), "path",
        field_clean_text(text_of(candidate, "path")), "bytes",
        (json_int_t)importing->copier.done_bytes);
}

static bool count_ranks(struct importing *importing, struct error *error)
{
    importing->world_size = 1;
    if (!importing->manifest ||
        !files_join(importing->shards, text_of(importing->candidate, "path"), EXPORT_SHARDS_NAME) ||
        !path_is_directory(importing->shards)) {
        importing->shards[0] = '\0';
        return true;
    }
    importing->world_size = number_of(importing->manifest, "world_size");
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    return rules_check_rank(0, importing->world_size, error) &&
           rules_check_count((uint64_t)importing->world_size, LIMIT_IMPORTED_SHARDS,
                             "shards in an import", error);
}

static bool confirm_if_saved(struct invocation *invocation, struct error *error)
{
    struct error no_such_job;
    invocation->selection.has_series = true;
    json_auto_t *saved = invocation_ask(invocation, pb_Request_list_checkpoints_tag, &no_such_job);
    return json_array_size(saved) == 0 ||
           invocation_confirm(invocation, error,
                              "The series \"%s\" has checkpoints. Make this its newest?",
                              invocation->selection.series);
}

json_t *command_import(struct invocation *invocation, struct error *error)
{
    if (!invocation->selection.has_series)
        SET_TEXT(invocation->selection.series, BACKUP_SERIES);
    if (invocation->connection.key_file)
        setenv("EPOCHD_KEY_FILE", invocation->connection.key_file, true);
    json_auto_t *candidate = source_find(invocation, error);
    struct importing importing = {.invocation = invocation,
                                  .candidate = candidate,
                                  .manifest = json_object_get(candidate, "manifest")};
    if (!candidate || !count_ranks(&importing, error) || !confirm_if_saved(invocation, error))
        return NULL;
    scoped_memory struct rank *ranks = importing.ranks =
        calloc((size_t)importing.world_size, sizeof *ranks);
    if (!ranks)
        return NULL;
    bool committed = join_all(&importing, error) && choose_stage(&importing, error) &&
                     begin_all(&importing, error) && copy_all(&importing, error) &&
                     commit_all(&importing, error);
    copier_close(&importing.copier);
    json_t *result = committed ? report_import(&importing) : NULL;
    for (int64_t i = 0; i < importing.world_size; i++)
        epochd_close(ranks[i].job);
    return result;
}
