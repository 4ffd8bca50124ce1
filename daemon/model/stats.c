#include "daemon/model/stats.h"

#include <stdlib.h>

#include "daemon/base/memory.h"

void stats_clear(struct stats *stats)
{
    for (size_t i = 0; i < stats->job_count; i++)
        free(stats->jobs[i].name);
    free(stats->jobs);
    free(stats->users);
    names_clear(&stats->slow_nodes);
    *stats = (struct stats){0};
}
