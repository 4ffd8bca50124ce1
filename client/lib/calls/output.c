/* Files at the program's own paths. The daemon never sees them. */
#include <stdlib.h>
#include <unistd.h>

#include "client/lib/base/files.h"
#include "client/lib/job/job.h"
#include "client/lib/paths/pending_output.h"
#include "common/rules.h"
#include "common/text.h"

struct epochd_output {
    epochd_job *job;
    struct pending_output pending;
    struct error failure; /* the chief's, which is kept for the end */
};

/* The last model of a run is worth more than certainty, so only Fenced stops it. */
static bool check_is_not_fenced(epochd_job *job, struct error *error)
{
    channel_request(job->client.channel, pb_Request_check_fenced_tag);
    return channel_call(job->client.channel, pb_Reply_done_tag, error) ||
           error->code != ERROR_FENCED;
}

/* The daemon removes what is in its work directory, however this worker ends. */
static bool open_scratch(const epochd_job *job, struct pending_output *pending, struct error *error)
{
    text_format(pending->directory, PATH_MAX, "%s.output-XXXXXX", job->work_prefix);
    if (mkdtemp(pending->directory) || files_make_scratch(pending->directory))
        return pending_output_make_path(pending, error);
    pending->directory[0] = '\0';
    return fail_errno(error, "cannot make a temporary directory for %s", pending->target);
}

static bool read_values(const epochd_output_options *options, epochd_output_options *values,
                        struct error *error)
{
    if (!api_read_options(values, sizeof *values, options, error))
        return false;
    const epochd_metric *metrics = values->metrics;
    const epochd_metric *integers = values->integers;
    return rules_check_position(values->epoch == EPOCHD_UNSET ? 0 : values->epoch,
                                values->step != EPOCHD_UNSET, values->step, error) &&
           (!values->metric_count || api_require(metrics, error)) &&
           (!values->integer_count || api_require(integers, error));
}

static bool begin(epochd_output *output, const char *path_template,
                  const epochd_output_options *options, struct error *error)
{
    epochd_job *job = output->job;
    epochd_output_options values = EPOCHD_OUTPUT_OPTIONS_INIT;
    struct filled_template filled;
    if (!api_require(path_template, error) || !read_values(options, &values, error) ||
        !template_fill(path_template, &values, &filled, error) ||
        !pending_output_plan(&output->pending, &filled, error))
        return false;
    /* A chief that has failed still needs somewhere to write, as other ranks may be waiting for it.
     */
    if (job->rank == 0 && check_is_not_fenced(job, &output->failure) &&
        pending_output_open(&output->pending, job->join_request.job,
                            job->join_request.resume.launch, &output->failure)) {
        output->failure.code = ERROR_NONE;
        return true;
    }
    pending_output_remove(&output->pending);
    return open_scratch(job, &output->pending, error);
}

epochd_status epochd_output_begin(epochd_job *job, const char *path_template,
                                  const epochd_output_options *options, epochd_output **output)
{
    struct error *error = api_error();
    if (!api_require(output, error))
        return api_status(false);
    *output = NULL;
    if (!job_lock(job, error))
        return api_status(false);
    epochd_output *begun = calloc(1, sizeof *begun);
    if (!begun)
        return job_unlock(job, fail_memory(error));
    begun->job = job;
    if (begin(begun, path_template, options, error)) {
        job->client.refs++;
        *output = begun;
    } else {
        pending_output_remove(&begun->pending);
        free(begun);
    }
    return job_unlock(job, *output);
}

const char *epochd_output_path(const epochd_output *output)
{
    return output->pending.path;
}

const char *epochd_output_target(const epochd_output *output)
{
    return output->pending.target;
}

static void free_output(epochd_output *output)
{
    client_unref(&output->job->client);
    free(output);
}

epochd_status epochd_output_end(epochd_output *output)
{
    struct error *error = api_error();
    if (!api_require(output, error))
        return api_status(false);
    epochd_job *job = output->job;
    if (job->client.pid != getpid())
        return api_status(job_lock(job, error));
    bool publishes = job->rank == 0 && !output->failure.code;
    if (publishes && job_lock(job, error)) {
        publishes = check_is_not_fenced(job, &output->failure);
        job_unlock(job, true);
    }
    if (!publishes) {
        bool succeeded = !output->failure.code;
        if (!succeeded)
            *error = output->failure;
        epochd_output_abort(output);
        return api_status(succeeded);
    }
    bool published = pending_output_publish(&output->pending, error);
    free_output(output);
    return api_status(published);
}

void epochd_output_abort(epochd_output *output)
{
    if (!output || output->job->client.pid != getpid())
        return;
    pending_output_remove(&output->pending);
    free_output(output);
}
