#include "client/lib/save/staging.h"

#include "common/clock.h"

enum {
    RETRY_MS = 60 * 1000
};

bool staging_allows(const epochd_job *job, struct series *series)
{
    bool is_stopping = series->stop_check || series->proposal == pb_Proposal_Kind_STOP;
    bool must_commit = series->must_commit || is_stopping;
    series->must_commit = false;
    return series->policy.flush_ms && !must_commit && clock_steady_ms() >= job->stage_again_ms;
}

/* With one slot, each staged snapshot would keep the next out of it. Two only run short in a flush.
 */
void staging_note_no_slot(epochd_job *job)
{
    unsigned slots = 0;
    for (size_t i = 0; i < LIMIT_SLOTS_PER_WORKER; i++)
        slots += job->slots[i].memory != NULL;
    if (slots >= 2)
        return;
    job->stage_again_ms = clock_steady_ms() + RETRY_MS;
    if (!job->warned_of_staging)
        client_warn(
            &job->client,
            "flush_seconds needs shared memory for two snapshots, so each is written to "
            "the disk for now; see epochd's snapshot-memory, and this worker's memory limit");
    job->warned_of_staging = true;
}

bool staging_is_wanted(const epochd_job *job)
{
    for (size_t i = 0; i < job->series.count; i++)
        if (job->series.items[i]->policy.flush_ms)
            return true;
    return false;
}
