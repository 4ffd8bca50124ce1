/* Joining a job, and leaving it. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/lib/heartbeat.h"
#include "client/lib/launcher.h"
#include "client/lib/save.h"
#include "proto/rules.h"
#include "proto/text.h"

static bool check_numbers(const epochd_join_options *options, struct error *error)
{
    if (options->keep < 0 || options->keep > UINT32_MAX)
        return fail(error, ERROR_INVALID, "keep is %jd; it must be from 1 to %u",
                    (intmax_t)options->keep, UINT32_MAX);
    if (options->copies < 0 || options->copies > UINT32_MAX)
        return fail(error, ERROR_INVALID, "copies is %jd; it must be from 1 to %u",
                    (intmax_t)options->copies, UINT32_MAX);
    if (!(options->timeout >= 0.001 && options->timeout <= LIMIT_TIMEOUT_SECONDS))
        return fail(error, ERROR_INVALID, "the timeout is %g s; it must be from 0.001 to %d",
                    options->timeout, LIMIT_TIMEOUT_SECONDS);
    return true;
}

static bool describe_join(const char *name, const epochd_join_options *options, pb_Join *join,
                          struct error *error)
{
    struct placement placement;
    if (!rules_check_job_name(name, error) || !check_numbers(options, error) ||
        !launcher_place(options->rank, options->world_size, &placement, error))
        return false;
    const char *fingerprint = options->fingerprint ? options->fingerprint : "";
    const char *launch_id = options->launch_id ? options->launch_id : getenv("EPOCHD_LAUNCH_ID");
    if (!launch_id)
        launch_id = placement.launch_id;
    if (!rules_check_launch(fingerprint, launch_id, error))
        return false;

    *join = (pb_Join){.rank = (uint32_t)placement.rank,
                      .world_size = (uint32_t)placement.world_size,
                      .keep = (uint32_t)options->keep,
                      .copies = (uint32_t)options->copies,
                      .fresh = options->fresh != 0,
                      .timeout_ms = (int64_t)(options->timeout * 1000)};
    SET_TEXT(join->job, name);
    SET_TEXT(join->fingerprint, fingerprint);
    SET_TEXT(join->launch_id, launch_id);
    return true;
}

static bool check_sees_state_dir(const pb_Welcome *welcome, struct error *error)
{
    /* The extra dot needs the right to enter the directory, and not just to see it. */
    char inside[sizeof welcome->state_dir + 2];
    text_format(inside, sizeof inside, "%s/.", welcome->state_dir);
    struct stat status;
    bool found = stat(inside, &status) == 0;
    if (!found && errno == EACCES)
        return fail(error, ERROR_DENIED,
                    "this worker may not enter epochd's state directory %s; give its user the x "
                    "permission on every directory on the way",
                    welcome->state_dir);
    if (!found || status.st_ino != welcome->state_inode)
        return fail(error, ERROR_UNAVAILABLE,
                    "this worker cannot see epochd's state directory; in a container, mount %s "
                    "at that same path",
                    welcome->state_dir);
    return true;
}

static bool join(epochd_job *job, const char *name, const epochd_join_options *options,
                 struct error *error)
{
    const pb_Join *request = &job->terms;
    if (!describe_join(name, options, &job->terms, error))
        return false;
    job->rank = request->rank;
    job->world_size = request->world_size;
    job->channel = channel_open(&(struct channel_options){.address = options->address,
                                                          .timeout_ms = request->timeout_ms,
                                                          .on_message = job_hear,
                                                          .owner = job,
                                                          .interrupted = options->interrupted,
                                                          .context = options->context},
                                error);
    if (!job->channel || !check_sees_state_dir(&job->channel->welcome, error))
        return false;
    job->heartbeat = heartbeat_start(job, error);
    channel_request(job->channel, pb_Request_join_tag)->join = *request;
    if (!job->heartbeat || !channel_call(job->channel, pb_Reply_joined_tag, error))
        return false;

    const pb_Joined *joined = &job->channel->reply.joined;
    SET_TEXT(job->work_prefix, joined->work_prefix);
    job->terms.has_resume = true;
    job->terms.resume = joined->resume;
    job->finished = joined->finished;
    job_resume_after(job, joined->has_newest ? &joined->newest : NULL);
    return true;
}

/* Ends the worker's own reference. */
static epochd_status disconnect_and_exit(epochd_job *job, bool succeeded)
{
    heartbeat_stop(job->heartbeat);
    channel_close(job->channel);
    job->channel = NULL;
    backup_free(job->open_backup);
    snapshot_unmap_slots(job);
    epochd_status status = job_exit(job, succeeded);
    job_unref(job);
    return status;
}

static epochd_job *new_entered_job(void)
{
    epochd_job *job = calloc(1, sizeof *job);
    if (!job)
        return NULL;
    job->pid = getpid();
    job->refs = 1;
    /* So that a call from a signal handler gets an error, and not a deadlock. */
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ERRORCHECK);
    pthread_mutex_init(&job->mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
    pthread_mutex_lock(&job->mutex);
    return job;
}

epochd_status epochd_join(const char *name, const epochd_join_options *options, epochd_job **job)
{
    struct error *error = api_error();
    epochd_join_options chosen = EPOCHD_JOIN_OPTIONS_INIT;
    if (!api_require(job, error))
        return api_status(false);
    *job = NULL;
    if (!api_read_options(&chosen, sizeof chosen, options, error))
        return api_status(false);

    epochd_job *joining = new_entered_job();
    if (!joining)
        return api_status(fail_memory(error));
    if (!join(joining, name, &chosen, error))
        return disconnect_and_exit(joining, false);
    *job = joining;
    return job_exit(joining, true);
}

static bool leave(epochd_job *job, struct error *error)
{
    if (!job_drain(job, 0, error))
        return false;
    /* All is settled, so a daemon that has gone since is no loss to report. */
    struct error ignored;
    channel_request(job->channel, pb_Request_leave_tag);
    channel_call(job->channel, pb_Reply_done_tag, &ignored);
    return job_report(job, error);
}

epochd_status epochd_close(epochd_job *job)
{
    struct error *error = api_error();
    if (!job || job->pid != getpid())
        return EPOCHD_OK;
    if (!job_enter(job, error))
        return api_status(false);
    return disconnect_and_exit(job, leave(job, error));
}

void epochd_abandon(epochd_job *job)
{
    struct error ignored;
    if (job_enter(job, &ignored))
        disconnect_and_exit(job, true);
}
