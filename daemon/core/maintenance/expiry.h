/* Frees the disks of a job that was left unfinished, and has not run for `expire-after`. */
#pragma once

#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/model/ledger.h"

/* For the job's maintainer. */
void expiry_review(struct core *core, const struct local_job *local_job,
                   const struct ledger *ledger);
