#include "daemon/model/stats.h"

#include <stdlib.h>

void stats_clear(struct stats *stats)
{
    for (size_t i = 0; i < stats->job_count; i++)
        free(stats->jobs[i].name);
    free(stats->jobs);
    free(stats->users);
    *stats = (struct stats){0};
}
