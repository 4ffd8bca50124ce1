/* Reads this node's copies every `scrub-every`, so that damage is found while others are intact. */
#pragma once

#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/model/ledger.h"

/* During a reconcile. Begins with those that are due, unless a scrub is under way. */
void scrub_review(struct core *core, const struct local_job *local_job,
                  const struct ledger *ledger);
void scrub_tick(struct core *core);

/* For what was last read at that Unix time. */
bool scrub_is_due(const struct core *core, int64_t since_ms);
