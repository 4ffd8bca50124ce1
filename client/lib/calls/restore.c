/*
 * A restore, as one rank sees it. The coordinator chooses the checkpoint, so all get the same one.
 *
 * 1. Wait for this worker's saves, which may be what is restored, and rejoin a restarted daemon.
 * 2. Send the choice: the series, which checkpoint, and the shards that this rank needs. For
 *    "backup", add the stage, its label, and on the chief the identity to compare.
 * 3. The reply comes once all ranks have asked, and the parts are verified on their nodes. It has a
 *    checkpoint, which the daemon keeps for this worker, or none if nothing is saved.
 *    A snapshot that is still in memory is verified there, and read from there.
 * 4. Move the series to that position. checkpoint.c has the handle that the program gets.
 *
 * What can fail:
 * - A bad choice on this rank, or the deferred failure of a save: it is sent with the request, so
 *   that all ranks fail together.
 * - A checkpoint is unusable: all ranks fall back to the one before, with a warning. With none left
 *   the result is Lost, and never a fresh start.
 * - The identity differs, or the ranks ask for different things: Mismatch.
 */
#include "client/lib/calls/checkpoint.h"
#include "client/lib/calls/save.h"
#include "client/lib/job/run_record.h"
#include "client/lib/liveness/reconnect.h"
#include "client/lib/save/slots.h"
#include "common/rules.h"
#include "common/text.h"

static bool set_shards(pb_Restore *request, const epochd_restore_options *options,
                       struct error *error)
{
    if (!rules_check_count(options->shard_count, LIMIT_NAMED_SHARDS, "named shards", error))
        return false;
    request->names_shards = options->shards != NULL;
    for (size_t i = 0; options->shards && i < options->shard_count; i++) {
        if (!checkpoint_check_shard_number(options->shards[i], error))
            return false;
        request->shards[request->shards_count++] = (uint32_t)options->shards[i];
    }
    return true;
}

static bool set_choice(pb_Choice *choice, const epochd_restore_options *options,
                       struct error *error)
{
    const epochd_position *position = options->position;
    if ((options->best != 0) + (options->id != 0) + (position != NULL) > 1)
        return fail(error, ERROR_INVALID, "ask for the best, an id or an epoch, not for several");
    if (options->best)
        choice->which_which = pb_Choice_best_tag;
    if (options->id) {
        choice->which_which = pb_Choice_id_tag;
        choice->id = options->id;
    }
    if (position)
        choice->which_which = pb_Choice_position_tag;
    return !position || position_to_wire(position->epoch, position->step, &choice->position, error);
}

static pb_Restore *begin_request(epochd_job *job, const struct series *series)
{
    reconnect_blocking(job);
    pb_Restore *request = &channel_request(job->client.channel, pb_Request_restore_tag)->restore;
    SET_TEXT(request->choice.series, series->name);
    request->policy = series->policy;
    if (series != series_backup(&job->series))
        return request;
    request->choice.has_stage = true;
    request->choice.stage = job->join_request.stage;
    if (job->rank == 0 && job->identity.is_compared)
        request->identity_count = identity_copy(&job->identity, request->identity);
    /* A stage begins, so an exit before its end leaves the run unfinished. */
    run_record_update(job->run_record, (struct stage){job->join_request.stage, job->last_end},
                      job->join_request.world_size, 0);
    return request;
}

static void skip_to_stage(epochd_job *job, uint32_t stage)
{
    job->join_request.stage = stage;
    job->last_end = (epochd_position){EPOCHD_UNSET, EPOCHD_UNSET};
    run_record_update(job->run_record, (struct stage){stage, job->last_end},
                      job->join_request.world_size, 0);
}

static bool restore(epochd_job *job, const epochd_restore_options *options,
                    epochd_checkpoint **checkpoint, struct error *error)
{
    epochd_restore_options chosen = EPOCHD_RESTORE_OPTIONS_INIT;
    struct series *series = api_read_options(&chosen, sizeof chosen, options, error)
                                ? series_open(&job->series, chosen.series, error)
                                : NULL;
    if (!series || !save_await_all(job, error))
        return false;
    pb_Restore *request = begin_request(job, series);
    if (series == series_backup(&job->series) && !chosen.id) {
        request->label = job->identity.label;
        request->has_label = request->label != 0;
    }
    if (!set_choice(&request->choice, &chosen, error) || !set_shards(request, &chosen, error))
        job_defer_failure(job, error);
    request->has_takes_resident = request->takes_resident = true;
    if (!request->choice.which_which)
        request->given_up_slots = slots_give_up(job, series->newest_id);
    request->has_given_up_slots = request->given_up_slots != 0;
    if (!job_call_collectively(job, &request->has_failure, &request->failure, pb_Reply_restored_tag,
                               error))
        return false;

    const pb_Restored *restored = &job->client.channel->reply.restored;
    if (series == series_backup(&job->series) && !chosen.id &&
        restored->stage > job->join_request.stage)
        skip_to_stage(job, restored->stage);
    series_rewind(&job->series, series, restored->has_checkpoint ? &restored->checkpoint : NULL);
    return !restored->has_checkpoint || checkpoint_new(&job->client, job, checkpoint, error);
}

epochd_status epochd_restore(epochd_job *job, const epochd_restore_options *options,
                             epochd_checkpoint **checkpoint)
{
    struct error *error = api_error();
    if (!api_require(checkpoint, error))
        return api_status(false);
    *checkpoint = NULL;
    if (!job_lock(job, error))
        return api_status(false);
    return job_unlock(job, restore(job, options, checkpoint, error));
}

static bool check_identity(epochd_job *job, struct error *error)
{
    if (!save_await_all(job, error))
        return false;
    pb_Restore *request = begin_request(job, series_backup(&job->series));
    request->choice.has_identity_only = request->choice.identity_only = true;
    return job_call_collectively(job, &request->has_failure, &request->failure,
                                 pb_Reply_restored_tag, error);
}

epochd_status epochd_check_identity(epochd_job *job)
{
    struct error *error = api_error();
    if (!job_lock(job, error))
        return api_status(false);
    return job_unlock(job, check_identity(job, error));
}
