/* Keeps each series' newest checkpoints, and its long-term ones, in the archive. */
#pragma once

#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

void archiver_review(struct core *core, struct local_job *local_job, const struct ledger *ledger);
/* For the other nodes: true once after an outage here, which may have failed the maintainer's pass.
 */
bool archiver_needs_maintainer(const struct core *core, struct local_job *local_job);

/* One that the archive should have and lacks, or NULL. */
const Pb__CommitRecord *archiver_next(const struct core *core, const struct ledger *ledger);
Pb__ArchiveLag archiver_lag(const struct core *core, const struct ledger *ledger);
/*
 * Whether this node has yet to tell the archive of a change, such as the end of the run. That is
 * awaited only where the archive stands in for the nodes.
 */
bool archiver_owes_index(struct core *core, const struct ledger *ledger);
