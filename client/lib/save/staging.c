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

static unsigned count_staged_series(const epochd_job *job)
{
    unsigned count = 0;
    for (size_t i = 0; i < job->series.count; i++)
        count += job->series.items[i]->policy.flush_ms != 0;
    return count;
}

/* Each series keeps a slot, and the next snapshot needs one more. Then only a flush takes that. */
void staging_note_no_slot(epochd_job *job)
{
    unsigned slots = 0;
    for (size_t i = 0; i < LIMIT_SLOTS_PER_WORKER; i++)
        slots += job->slots[i].memory != NULL;
    if (slots > count_staged_series(job))
        return;
    job->stage_again_ms = clock_steady_ms() + RETRY_MS;
    if (job->warned_of_staging)
        return;
    job->warned_of_staging = true;
    if (slots == LIMIT_SLOTS_PER_WORKER)
        client_warn(&job->client,
                    "at most %d series can be staged at once, so each snapshot is written to the "
                    "disk for now",
                    LIMIT_SLOTS_PER_WORKER - 1);
    else
        client_warn(&job->client,
                    "flush_seconds needs shared memory for %s snapshots, so each is written to the "
                    "disk for now; see epochd's snapshot-memory, and this worker's memory limit",
                    count_staged_series(job) > 1 ? "three" : "two");
}

bool staging_is_wanted(const epochd_job *job)
{
    return count_staged_series(job) > 0;
}
