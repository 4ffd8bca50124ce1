/* Brings this node's copies of a job in line with the catalog. */
#pragma once

#include "daemon/core/state.h"

typedef void sweep_done(struct core *core, void *owner);

/* Removes the checkpoints that are not committed and never can be. `done` may be NULL. */
void sweep_job(struct core *core, const struct job *job, sweep_done *done, void *owner);

/* False, with the reason, for a job of which the store knows more than the catalog does. */
bool sweep_trusts_catalog(const struct core *core, const struct job *job, struct error *error);
void sweep_forget_blocked_jobs(struct core *core);
