/* Joining, for epochctl. */
#pragma once

#include "client/lib/job/job.h"

/* As epochd_join(). An import may save without restoring, and prunes nothing. */
epochd_status job_join(const char *name, const epochd_join_options *options, bool importing,
                       epochd_job **job);
