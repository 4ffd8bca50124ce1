/*
 * Records the parts that this node has and the catalog does not list there, so that they are
 * counted and scrubbed. A shard that was opened after a restore leaves one, and so does a disk that
 * has moved.
 */
#pragma once

#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/model/ledger.h"

/* Both during a reconcile. An excerpt will do for the first. */
bool unlisted_copies_exist(const struct core *core, const struct local_job *local_job,
                           const struct ledger *ledger);
void unlisted_copies_review(struct core *core, struct local_job *local_job,
                            const struct ledger *ledger);
