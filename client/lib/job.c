/* What a worker knows of its job, and how it learns more. */
#include "client/lib/job.h"

#include <stdlib.h>
#include <unistd.h>

#include "client/lib/reconnect.h"
#include "proto/text.h"

static bool lock(epochd_job *job, struct error *error)
{
    if (!api_require(job, error))
        return false;
    if (job->pid != getpid())
        return fail(error, ERROR_INVALID,
                    "this job was joined by the parent of this process; a "
                    "forked child cannot use it");
    if (pthread_mutex_lock(&job->mutex) != 0)
        return fail(error, ERROR_INVALID,
                    "this thread is already in a call on this job; in a signal handler, set a flag "
                    "and make the call afterwards");
    return true;
}

bool job_enter(epochd_job *job, struct error *error)
{
    if (!lock(job, error))
        return false;
    if (job->channel)
        return true;
    pthread_mutex_unlock(&job->mutex);
    return fail(error, ERROR_INVALID, "the job is closed; make this call before closing it");
}

epochd_status job_exit(epochd_job *job, bool succeeded)
{
    pthread_mutex_unlock(&job->mutex);
    return api_status(succeeded);
}

void job_unref(epochd_job *job)
{
    struct error ignored;
    if (!lock(job, &ignored))
        return;
    bool last = --job->refs == 0;
    pthread_mutex_unlock(&job->mutex);
    if (!last)
        return;
    while (job->warning_count)
        free(job->warnings[--job->warning_count]);
    pthread_mutex_destroy(&job->mutex);
    free(job);
}

void job_note_failure(epochd_job *job, const struct error *error)
{
    struct error *kept = &job->unreported;
    if (!kept->code)
        *kept = *error;
    else if (error->code == ERROR_FENCED || error->code == ERROR_INTERRUPTED)
        error_set(kept, error->code, "%s; before that, %s", error->text, kept->text);
    else if (!strstr(kept->text, error->text))
        error_set(kept, kept->code, "%s; after that, %s", kept->text, error->text);
}

bool job_report(epochd_job *job, struct error *error)
{
    if (!job->unreported.code)
        return true;
    *error = job->unreported;
    job->unreported.code = ERROR_NONE;
    return false;
}

bool job_call_collectively(epochd_job *job, bool *has_failure, pb_Error *failure,
                           pb_size_t expected, struct error *error)
{
    *has_failure = job->unreported.code != ERROR_NONE;
    failure->code = job->unreported.code;
    SET_TEXT(failure->text, job->unreported.text);
    if (!channel_call(job->channel, expected, error))
        job_note_failure(job, error);
    return job_report(job, error);
}

static void hear_settled(epochd_job *job, const pb_Settled *settled)
{
    if (settled->has_ticket && job->unsettled > 0)
        job->unsettled--;
    if (settled->has_commit && settled->commit.id > job->newest_id) {
        job->newest_id = settled->commit.id;
        job->saved_epoch = settled->commit.position.epoch;
        job->finished = false;
    }
    if (settled->has_failure) {
        struct error error;
        error_set_received(&error, settled->failure.code, settled->failure.text);
        job_note_failure(job, &error);
    }
}

void job_hear(void *owner, const pb_Reply *notice)
{
    epochd_job *job = owner;
    if (notice->which_body == pb_Reply_settled_tag) {
        hear_settled(job, &notice->settled);
    } else if (notice->which_body == pb_Reply_stopping_tag) {
        job->daemon_is_stopping = true;
    } else if (notice->which_body == pb_Reply_next_save_tag) {
        job->terms.resume.next_save = notice->next_save;
        job->terms.resume.must_restore = false;
    } else if (notice->which_body == pb_Reply_warning_tag && job->warning_count < JOB_WARNINGS) {
        job->warnings[job->warning_count] = strdup(notice->warning.text);
        job->warning_count += job->warnings[job->warning_count] != NULL;
    }
}

bool job_drain(epochd_job *job, unsigned most, struct error *error)
{
    while (job->unsettled > most) {
        if (channel_await_notice(job->channel, error))
            continue;
        if (!job->channel->broken.code)
            return false;
        error_set(error, error->code, "a save may not have been committed: %s", error->text);
        job_note_failure(job, error);
        job->unsettled = 0;
    }
    return true;
}

void job_resume_after(epochd_job *job, const pb_Position *saved)
{
    job->saved_epoch = saved ? saved->epoch : -1;
    if (!saved)
        job->resume_at = (epochd_position){0, 0};
    else if (saved->has_step)
        job->resume_at = (epochd_position){saved->epoch, saved->step + 1};
    else
        job->resume_at = (epochd_position){saved->epoch + 1, 0};
}

epochd_status epochd_wait(epochd_job *job)
{
    struct error *error = api_error();
    if (!job_enter(job, error))
        return api_status(false);
    return job_exit(job, job_drain(job, 0, error) && job_report(job, error));
}

static bool delete_backup(epochd_job *job, struct error *error)
{
    if (!job_drain(job, 0, error))
        return false;
    reconnect_patiently(job);
    pb_DeleteBackup *request =
        &channel_request(job->channel, pb_Request_delete_backup_tag)->delete_backup;
    if (!job_call_collectively(job, &request->has_failure, &request->failure, pb_Reply_done_tag,
                               error))
        return false;
    job_resume_after(job, NULL);
    job->finished = true;
    return true;
}

epochd_status epochd_delete_backup(epochd_job *job)
{
    struct error *error = api_error();
    if (!job_enter(job, error))
        return api_status(false);
    return job_exit(job, delete_backup(job, error));
}

int64_t epochd_rank(const epochd_job *job)
{
    return job->rank;
}

int64_t epochd_world_size(const epochd_job *job)
{
    return job->world_size;
}

int epochd_is_chief(const epochd_job *job)
{
    return job->rank == 0;
}

struct standing {
    int64_t saved_epoch;
    epochd_position resume_at;
    bool finished;
};

/* Where the lock cannot be had, in a child or a signal handler, nothing else is running either. */
static struct standing read_standing(epochd_job *job)
{
    struct error ignored;
    bool entered = job_enter(job, &ignored);
    if (entered)
        channel_poll(job->channel);
    struct standing standing = {job->saved_epoch, job->resume_at, job->finished};
    if (entered)
        job_exit(job, true);
    return standing;
}

int64_t epochd_saved_epoch(epochd_job *job)
{
    return read_standing(job).saved_epoch;
}

epochd_position epochd_resume_at(epochd_job *job)
{
    return read_standing(job).resume_at;
}

int epochd_finished(epochd_job *job)
{
    return read_standing(job).finished;
}

const char *epochd_next_warning(epochd_job *job)
{
    static _Thread_local char text[LIMIT_TEXT_BYTES + 1];
    struct error ignored;
    if (!job_enter(job, &ignored))
        return NULL;
    bool any = job->warning_count > 0;
    if (any) {
        text_copy(text, sizeof text, job->warnings[0]);
        free(job->warnings[0]);
        memmove(job->warnings, job->warnings + 1, --job->warning_count * sizeof(char *));
    }
    job_exit(job, true);
    return any ? text : NULL;
}
