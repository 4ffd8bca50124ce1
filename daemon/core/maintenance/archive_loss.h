/* Checkpoints whose directory has gone from the archive. */
#pragma once

#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

/* The scan is of the archive, and was made after the index. */
void archive_loss_review(struct core *core, struct local_job *local_job, const Pb__JobIndex *index,
                         const struct scan *scan);
