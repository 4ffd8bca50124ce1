/*
 * Joining a job, and leaving it.
 *
 * 1. Build the request: the rank, the world size and the launch come from the options or from the
 *    launcher, and the stage from this process's record of its run.
 * 2. Connect to this node's daemon, and check that its state directory can be seen from here.
 * 3. Start the heartbeat, since the wait that follows may be long.
 * 4. Send the request. The reply comes once all ranks have joined, and has each series' policy and
 *    newest position. The request is kept, to join again if the daemon restarts.
 *
 * To leave, a worker waits for its saves and then says so. A connection that just ends tells the
 * daemon that the worker has died, which is all that epochd_abandon() does.
 *
 * What can fail:
 * - Bad options, or launcher variables that contradict each other: Invalid, before any connection.
 * - No daemon, or a state directory that this process cannot see: Unavailable or Denied.
 * - The daemon refuses the join, as with Busy while another launch is alive.
 * - A rank does not join in time: Timeout.
 * In each case all is freed, and the program gets no job.
 */
#include "client/lib/calls/join.h"

#include <stdlib.h>
#include <unistd.h>

#include "client/lib/calls/backup.h"
#include "client/lib/calls/save.h"
#include "client/lib/environment/launcher.h"
#include "client/lib/environment/run_tags.h"
#include "client/lib/job/notices.h"
#include "client/lib/job/other_stores.h"
#include "client/lib/job/run_record.h"
#include "client/lib/job/supervisor.h"
#include "client/lib/liveness/heartbeat.h"
#include "client/lib/save/overlap.h"
#include "client/lib/save/slots.h"
#include "client/lib/tensors/cuda.h"
#include "client/lib/tensors/resident.h"
#include "common/rules.h"
#include "common/text.h"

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

static bool build_request(const char *name, const epochd_join_options *options, pb_Join *join,
                          struct error *error)
{
    struct launch_info launch;
    if (!rules_check_job_name(name, error) || !check_numbers(options, error) ||
        !launcher_find_rank(options->rank, options->world_size, &launch, error))
        return false;
    const char *fingerprint = options->fingerprint ? options->fingerprint : "";
    const char *launch_id = options->launch_id ? options->launch_id : getenv("EPOCHD_LAUNCH_ID");
    /* A launch id that is given may well join the ranks of several allocations. */
    bool has_allocation = !launch_id && *launch.allocation;
    if (!launch_id)
        launch_id = launch.launch_id;
    if (!rules_check_launch(fingerprint, launch_id, error))
        return false;

    *join = (pb_Join){.rank = (uint32_t)launch.rank,
                      .world_size = (uint32_t)launch.world_size,
                      .copies = (uint32_t)options->copies,
                      .fresh = options->fresh != 0,
                      .has_allocation = has_allocation,
                      .timeout_ms = (int64_t)(options->timeout * 1000),
                      .has_answers_stopping = true,
                      .answers_stopping = true};
    SET_TEXT(join->job, name);
    SET_TEXT(join->fingerprint, fingerprint);
    SET_TEXT(join->launch_id, launch_id);
    SET_TEXT(join->allocation, launch.allocation);
    SET_TEXT(join->scheduler_job, launcher_scheduler_job());
    text_clean(join->scheduler_job);
    join->has_scheduler_job = join->rank == 0 && *join->scheduler_job;
    join->run_tags_count = run_tags_read(join->run_tags);
    return true;
}

static bool join(epochd_job *job, const char *name, const epochd_join_options *options,
                 bool importing, struct error *error)
{
    const pb_Join *request = &job->join_request;
    if (!build_request(name, options, &job->join_request, error) ||
        !identity_init(&job->identity, options, error) ||
        !(job->run_record =
              run_record_open(&job->join_request, options->address, &job->last_end, error)))
        return false;
    job->join_request.importing = importing;
    job->keep = (uint32_t)options->keep;
    job->rank = request->rank;
    job->world_size = request->world_size;
    job->client.channel =
        channel_open(&(struct channel_options){.address = options->address,
                                               .timeout_ms = request->timeout_ms,
                                               .on_message = notices_handle,
                                               .owner = job,
                                               .interrupted = options->interrupted,
                                               .context = options->context},
                     error);
    if (!job->client.channel || !client_check_sees_state_dir(&job->client.channel->welcome, error))
        return false;
    job->heartbeat = heartbeat_start(job, error);
    channel_request(job->client.channel, pb_Request_join_tag)->join = *request;
    if (!job->heartbeat || !channel_call(job->client.channel, pb_Reply_joined_tag, error))
        return false;

    const pb_Joined *joined = &job->client.channel->reply.joined;
    SET_TEXT(job->work_prefix, joined->work_prefix);
    job->join_request.has_resume = true;
    job->join_request.resume = joined->resume;
    job->join_request.stage = joined->stage;
    identity_begin_stage(&job->identity, (struct stage){joined->stage, job->last_end});
    job->finished = joined->finished;
    if (!series_load_known(&job->series, joined, job->keep, error))
        return false;
    if (importing)
        return true;
    if (job->rank == 0 && joined->series_count == 0 && !joined->finished && !request->fresh)
        other_stores_check(job);
    supervisor_attach(job);
    return true;
}

/* Drops the worker's own reference. Checkpoints and outputs may still have theirs. */
static epochd_status disconnect_and_unlock(epochd_job *job, bool succeeded)
{
    overlap_finish(job);
    heartbeat_stop(job->heartbeat);
    supervisor_report(job, RUN_REPORT_LEFT);
    /* First, since the daemon can keep a slot for a restart only if nobody can write to it. */
    slots_unmap_all(job);
    residents_release(job, 0);
    channel_close(job->client.channel);
    job->client.channel = NULL;
    backup_free(job->open_backup);
    cuda_free(job->cuda);
    free(job->main_header.text);
    free(job->shard_header.text);
    series_free_all(&job->series);
    epochd_status status = job_unlock(job, succeeded);
    client_unref(&job->client);
    return status;
}

epochd_status job_join(const char *name, const epochd_join_options *options, bool importing,
                       epochd_job **job)
{
    struct error *error = api_error();
    epochd_join_options chosen = EPOCHD_JOIN_OPTIONS_INIT;
    if (!api_require(job, error))
        return api_status(false);
    *job = NULL;
    if (!api_read_options(&chosen, sizeof chosen, options, error))
        return api_status(false);

    epochd_job *joining = client_new_locked(sizeof *joining);
    if (!joining)
        return api_status(fail_memory(error));
    if (!join(joining, name, &chosen, importing, error))
        return disconnect_and_unlock(joining, false);
    *job = joining;
    return job_unlock(joining, true);
}

epochd_status epochd_join(const char *name, const epochd_join_options *options, epochd_job **job)
{
    return job_join(name, options, false, job);
}

static bool leave(epochd_job *job, struct error *error)
{
    if (!save_await_all(job, error))
        return false;
    /* For its count of steps. */
    job_send_heartbeat(job, (pb_Heartbeat){0});
    /* Every save has its result, so a daemon that has gone since is no loss to report. */
    struct error ignored;
    channel_request(job->client.channel, pb_Request_leave_tag);
    channel_call(job->client.channel, pb_Reply_done_tag, &ignored);
    return job_report_failure(job, error);
}

epochd_status epochd_close(epochd_job *job)
{
    struct error *error = api_error();
    if (!job || job->client.pid != getpid())
        return EPOCHD_OK;
    if (!job_lock(job, error))
        return api_status(false);
    return disconnect_and_unlock(job, leave(job, error));
}

void epochd_report_error(epochd_job *job, const char *text)
{
    if (!job || !text || job->client.pid != getpid())
        return;
    pb_Heartbeat heartbeat = {.has_error = true};
    SET_TEXT(heartbeat.error, text);
    text_clean(heartbeat.error);
    job_send_heartbeat(job, heartbeat);
}

void epochd_abandon(epochd_job *job)
{
    struct error ignored;
    if (job_lock(job, &ignored))
        disconnect_and_unlock(job, true);
}
