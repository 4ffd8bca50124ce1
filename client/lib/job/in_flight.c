#include "client/lib/job/in_flight.h"

void in_flight_add(epochd_job *job, struct save_in_flight save)
{
    job->in_flight[job->in_flight_count++] = save;
    save.series->last_ticket = save.ticket;
    save.series->staged_loss.code = ERROR_NONE;
    save.series->is_last_lost = false;
}

/*
 * A job that stages always has a save in flight, and must not fail for each daemon that restarts.
 * The next save makes up for the loss, which is a failure only if a wait comes first.
 */
static void lose_staged(epochd_job *job, const struct save_in_flight *save,
                        const struct error *error)
{
    if (job->rank == 0)
        client_warn(&job->client, "a staged snapshot is lost: %s", error->text);
    if (save->ticket == save->series->last_ticket)
        save->series->staged_loss = *error;
}

static void note_failure(const struct save_in_flight *save)
{
    if (save->series && save->series->policy.flush_ms && save->ticket == save->series->last_ticket)
        save->series->is_last_lost = true;
}

static struct save_in_flight take(epochd_job *job, uint64_t ticket)
{
    for (unsigned i = 0; i < job->in_flight_count; i++) {
        struct save_in_flight save = job->in_flight[i];
        if (save.ticket == ticket) {
            job->in_flight[i] = job->in_flight[--job->in_flight_count];
            return save;
        }
    }
    return (struct save_in_flight){0};
}

void in_flight_end(epochd_job *job, uint64_t ticket, const pb_SaveResult *result)
{
    struct save_in_flight save = take(job, ticket);
    /* The daemon frees a slot before the commit, so a later save may be using it. */
    if (result && result->has_commit && save.slot && save.slot->ticket == ticket)
        save.slot->commit_id = result->commit.id;
    if (!result || !result->has_failure)
        return;
    note_failure(&save);
    struct error error;
    error_set_received(&error, result->failure.code, result->failure.text);
    if (save.is_staged && error.code == ERROR_PEER_LOST)
        lose_staged(job, &save, &error);
    else
        job_defer_failure(job, &error);
}

bool in_flight_is_writing(const epochd_job *job)
{
    for (unsigned i = 0; i < job->in_flight_count; i++)
        if (!job->in_flight[i].is_staged)
            return true;
    return false;
}

bool in_flight_uses(const epochd_job *job, const struct mapped_slot *slot)
{
    for (unsigned i = 0; i < job->in_flight_count; i++)
        if (job->in_flight[i].slot == slot)
            return true;
    return false;
}

void in_flight_flush(epochd_job *job)
{
    for (size_t i = 0; i < job->series.count; i++) {
        struct error *loss = &job->series.items[i]->staged_loss;
        if (loss->code)
            job_defer_failure(job, loss);
        loss->code = ERROR_NONE;
    }
    bool has_staged = false;
    for (unsigned i = 0; i < job->in_flight_count; i++) {
        has_staged |= job->in_flight[i].is_staged;
        job->in_flight[i].is_staged = false;
    }
    if (has_staged) {
        job->awaited_ticket = job->last_ticket;
        job_send_heartbeat(job, (pb_Heartbeat){0});
    }
}

static void lose_all(epochd_job *job, struct error *error)
{
    error_set(error, error->code, "a save may not have been committed: %s", error->text);
    for (unsigned i = 0; i < job->in_flight_count; i++)
        note_failure(&job->in_flight[i]);
    if (in_flight_is_writing(job) || !job->client.channel->can_reconnect)
        job_defer_failure(job, error);
    else
        for (unsigned i = 0; i < job->in_flight_count; i++)
            lose_staged(job, &job->in_flight[i], error);
    job->in_flight_count = 0;
}

bool in_flight_await(epochd_job *job, unsigned limit, struct error *error)
{
    while (job->in_flight_count > limit) {
        if (channel_await_notice(job->client.channel, error))
            continue;
        if (!job->client.channel->broken.code)
            return false;
        lose_all(job, error);
    }
    return true;
}
