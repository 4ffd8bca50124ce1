#include "client/cli/results/safety.h"

#include <string.h>

#include "client/cli/json/field.h"
#include "common/scope.h"

static const char *const names[] = {
    [SAFETY_FINISHED] = "finished",
    [SAFETY_LOST] = "lost",
    [SAFETY_UNREACHABLE] = "unreachable",
    [SAFETY_FAILING] = "failing",
    [SAFETY_UNSAVED] = "unsaved",
    [SAFETY_VOLATILE] = "volatile",
    [SAFETY_DEGRADED] = "degraded",
    [SAFETY_ONE_COPY] = "one-copy",
    [SAFETY_SAFE] = "safe",
};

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
