#include "client/cli/results/safety.h"

#include <string.h>
#include <sys/param.h>

#include "client/cli/json/field.h"
#include "client/cli/json/timestamp.h"
#include "common/scope.h"

enum {
    /* As the alert EpochdBackupIsStale. */
    STALE_SECONDS = 3600
};

static const char *const names[] = {
    [SAFETY_FINISHED] = "finished",
    [SAFETY_LOST] = "lost",
    [SAFETY_UNREACHABLE] = "unreachable",
    [SAFETY_FAILING] = "failing",
    [SAFETY_CRASH_LOOP] = "crash-loop",
    [SAFETY_STALE] = "stale",
    [SAFETY_UNSAVED] = "unsaved",
    [SAFETY_VOLATILE] = "volatile",
    [SAFETY_DEGRADED] = "degraded",
    [SAFETY_ONE_COPY] = "one-copy",
    [SAFETY_SAFE] = "safe",
};

int64_t safety_unsaved_seconds(const pb_JobRow *row)
{
    int64_t since_ms =
        MAX(row->newest_ms, row->has_first_try_ms ? row->first_try_ms : row->started_ms);
    return MAX(timestamp_now() - since_ms / 1000, 0);
}

enum safety safety_of_row(const pb_JobRow *row)
{
    if (row->lost)
        return SAFETY_LOST;
    /* Until its program has exited cleanly, its final state is what a launch would need. */
    if (strcmp(row->state, "finished") == 0 && !row->has_newest)
        return SAFETY_FINISHED;
    bool is_on_no_disk = row->has_newest && row->copies == 0 && !row->archived;
    if (is_on_no_disk && !row->volatile_copies)
        return SAFETY_UNREACHABLE;
    if (row->health.failed_saves)
        return SAFETY_FAILING;
    if (row->failures_in_a_row >= LIMIT_FAILURES_IN_A_ROW)
        return SAFETY_CRASH_LOOP;
    if (strcmp(row->state, "running") == 0 && safety_unsaved_seconds(row) > STALE_SECONDS)
        return SAFETY_STALE;
    if (!row->has_newest)
        return SAFETY_UNSAVED;
    if (is_on_no_disk)
        return SAFETY_VOLATILE;
    if (row->copies < row->wanted_copies)
        return SAFETY_DEGRADED;
    return row->copies > 1 || row->archived ? SAFETY_SAFE : SAFETY_ONE_COPY;
}

const char *safety_name(enum safety safety)
{
    return names[safety];
}

enum safety safety_of_job(const json_t *job)
{
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (has_text(job, "safety", names[i]))
            return (enum safety)i;
    return SAFETY_SAFE;
}
