/* Fetches again what this node should hold and does not, and gives up what a drain has moved. */
#pragma once

#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/model/ledger.h"

/* Both during a reconcile. An excerpt will do for the first, and if that is false for the second.
 */
bool own_copies_are_missing(const struct core *core, const struct local_job *local_job,
                            const struct ledger *ledger);
void own_copies_review(struct core *core, struct local_job *local_job, const struct ledger *ledger);
