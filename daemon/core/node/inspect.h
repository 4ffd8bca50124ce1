/* Operators' requests. Root and the daemon's own user see every job; others see their own. */
#pragma once

#include "daemon/core/node/session.h"

/* Of any request that has one. */
const Pb__Selection *inspect_selection(const Pb__Request *request);

void inspect_status(struct core *core, struct session *session);
void inspect_jobs(struct core *core, struct session *session);
/* Lists them, and for a `verify` request reads this node's copies too. */
void inspect_checkpoints(struct core *core, struct session *session);
void inspect_purge(struct core *core, struct session *session);
void inspect_purged(struct core *core, struct session *session, const Pb__Answer *answer);
