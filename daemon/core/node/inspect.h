/* Operators' requests. Administrators see every job; others see their own. */
#pragma once

#include "daemon/core/ledger.h"
#include "daemon/core/node/session.h"

/* Of any request that has one. */
const Pb__Selection *inspect_selection(const Pb__Request *request);
/* These two reply with the refusal if they return false. The first sets session->job. */
bool inspect_select_job(struct core *core, struct session *session);
bool inspect_admit_administrator(struct core *core, struct session *session);

void inspect_status(struct core *core, struct session *session);
void inspect_nodes(struct core *core, struct session *session);
void inspect_jobs(struct core *core, struct session *session);

/* As a job with no workers. It borrows from the ledger. */
Pb__JobRow inspect_describe_job(const struct ledger *ledger);
