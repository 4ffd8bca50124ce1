/* Compares what this node stores of a job with the catalog, and acts on each difference. */
#pragma once

#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"

/* Only local_job.c starts one, through core->reconcile. */
void reconcile_begin(struct core *core, struct local_job *local_job);
