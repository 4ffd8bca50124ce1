/* What this node can say of itself at once, at no cost to the disk or the catalog. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/model/stats.h"

/* Free them with stats_clear(). */
struct stats node_stats(const struct core *core);
void node_stats_add_jobs(const struct core *core, struct stats *stats);
