#include "client/cli/import/launch.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/cli/json/field.h"
#include "client/cli/terminal/progress.h"
#include "client/cli/terminal/prompt.h"
#include "client/lib/base/api.h"
#include "client/lib/calls/join.h"
#include "client/lib/job/series.h"
#include "common/scope.h"

/* NULL unless it is an export. */
static const json_t *manifest_of(const struct import_launch *launch)
{
    return json_object_get(launch->candidate, "manifest");
}

static bool check_status(epochd_status status, struct error *error)
{
    if (status)
        *error = *api_error();
    return status == EPOCHD_OK;
}

static int is_cancelled(void *context)
{
    const struct import_launch *launch = context;
    if (launch->committing)
        progress_tick();
    return launch->cancelled;
}

static void *join_rank(void *argument)
{
    struct import_rank *rank = argument;
    if (!check_status(job_join(rank->job_name, &rank->options, true, &rank->job), &rank->error))
        ((struct import_launch *)rank->options.context)->cancelled = true;
    return NULL;
}

bool import_launch_join(struct import_launch *launch, struct error *error)
{
    const struct invocation *invocation = launch->invocation;
    if (!(launch->ranks = calloc((size_t)launch->world_size, sizeof *launch->ranks)))
        return fail_memory(error);
    char launch_id[64];
    text_format(launch_id, sizeof launch_id, "import-%d-%jd", getpid(),
                (intmax_t)clock_steady_ns());
    epochd_join_options options = EPOCHD_JOIN_OPTIONS_INIT;
    options.world_size = launch->world_size;
    options.fingerprint = text_of(manifest_of(launch), "fingerprint");
    options.launch_id = launch_id;
    options.address = invocation->connection.address;
    options.timeout = (double)invocation->connection.timeout_ms / 1000;
    options.interrupted = is_cancelled;
    options.context = launch;

    int errnum = 0;
    for (options.rank = 0; options.rank < launch->world_size && !errnum; options.rank += !errnum) {
        struct import_rank *rank = &launch->ranks[options.rank];
        *rank = (struct import_rank){.job_name = invocation->selection.job, .options = options};
        errnum = pthread_create(&rank->thread, NULL, join_rank, rank);
    }
    if (errnum) {
        launch->cancelled = true;
        error_set_system(error, errnum, "cannot start a thread for each shard");
    }
    for (int64_t i = 0; i < options.rank; i++) {
        const struct import_rank *rank = &launch->ranks[i];
        pthread_join(rank->thread, NULL);
        if (rank->error.code && rank->error.code != ERROR_INTERRUPTED)
            *error = rank->error;
    }
    return !launch->cancelled;
}

static bool choose_stage(struct import_launch *launch, struct error *error)
{
    int64_t stage = launch->invocation->stage;
    if (stage == EPOCHD_UNSET)
        stage = number_of(manifest_of(launch), "stage");
    if (stage < 0 || stage >= UINT32_MAX)
        return fail(error, ERROR_INVALID, "there is no stage %jd; they count from 0",
                    (intmax_t)stage);
    for (int64_t i = 0; i < launch->world_size; i++)
        launch->ranks[i].job->join_request.stage = (uint32_t)stage;
    return true;
}

bool import_launch_begin_save(struct import_launch *launch, struct error *error)
{
    if (!choose_stage(launch, error))
        return false;
    /* One more than the limit, so that the library refuses too many. */
    epochd_metric metrics[LIMIT_METRICS + 1];
    epochd_save_options options = EPOCHD_SAVE_OPTIONS_INIT;
    const json_t *step = json_object_get(launch->candidate, "step");
    options.step = json_is_integer(step) ? json_integer_value(step) : EPOCHD_UNSET;
    options.series = invocation_series(launch->invocation);
    options.metrics = metrics;
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(manifest_of(launch), "metrics"), name, value)
        if (options.metric_count < COUNT_OF(metrics))
            metrics[options.metric_count++] =
                (epochd_metric){name, json_is_number(value) ? json_number_value(value) : NAN};

    int64_t epoch = number_of(launch->candidate, "epoch");
    for (struct import_rank *rank = launch->ranks; rank < launch->ranks + launch->world_size;
         rank++)
        if (!check_status(epochd_backup_begin(rank->job,
                                              epoch == INITIAL_EPOCH ? EPOCHD_INITIAL : epoch,
                                              &options, &rank->backup),
                          error))
            return false;
    return true;
}

const char *import_launch_directory(const struct import_launch *launch)
{
    return epochd_backup_path(launch->ranks[0].backup);
}

const char *import_launch_shard(const struct import_launch *launch, uint64_t rank,
                                struct error *error)
{
    const char *path;
    return check_status(epochd_backup_shard(launch->ranks[rank].backup, &path), error) ? path
                                                                                       : NULL;
}

bool import_launch_commit(struct import_launch *launch, uint64_t *id, struct error *error)
{
    launch->committing = true;
    progress_begin("Committing");
    for (int64_t i = 0; i < launch->world_size; i++)
        if (!check_status(epochd_backup_end(launch->ranks[i].backup), error))
            return false;
    epochd_job *chief = launch->ranks[0].job;
    if (!check_status(epochd_wait(chief), error))
        return false;
    for (const char *warning; (warning = epochd_next_warning(chief));)
        prompt_warn(warning);
    *id = series_find(&chief->series, invocation_series(launch->invocation))->newest_id;
    return true;
}

void import_launch_close(struct import_launch *launch)
{
    for (int64_t i = 0; launch->ranks && i < launch->world_size; i++)
        epochd_close(launch->ranks[i].job);
    free(launch->ranks);
    launch->ranks = NULL;
}
