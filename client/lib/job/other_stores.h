/* A job that is new to its daemon may have been saved by another that this user has had. */
#pragma once

#include "client/lib/job/job.h"

/* With the job locked. Warns if one of the user's own stores has checkpoints of that name. */
void other_stores_check(epochd_job *job);
