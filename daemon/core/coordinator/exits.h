/* Counts the ranks of a finished launch as their processes exit cleanly, and then ends the run. */
#pragma once

#include "daemon/core/cluster/errand.h"

void exits_add(struct core *core, const struct job *job, struct asker asker, const Pb__Exit *exit);
void exits_tick(struct core *core);
void exits_free(struct core *core);
