/* Operators' requests. Administrators see every job; others see their own. */
#pragma once

#include "daemon/core/ledger.h"
#include "daemon/core/node/session.h"

/* Of any request that has one. */
const Pb__Selection *inspect_selection(const Pb__Request *request);
/* These two reply with the refusal if they return false. The first sets session->job. */
bool inspect_select_job(struct core *core, struct session *session);
bool inspect_admit_administrator(struct core *core, struct session *session);
/* Whether a listing is to cover all users. */
bool inspect_is_of_everyone(const struct core *core, const struct session *session);

void inspect_nodes(struct core *core, struct session *session);
