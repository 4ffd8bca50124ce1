/* Operators' requests. Administrators see every job; others see their own. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/message.h"

/* Of any request that has one. */
const Pb__Selection *selection_of(const Pb__Request *request);
/* These two reply with the refusal if they return false. The first sets session->job. */
bool selection_choose_job(struct core *core, struct session *session);
bool selection_require_administrator(struct core *core, struct session *session);
/* Whether a listing is to cover all users. */
bool selection_is_of_everyone(const struct core *core, const struct session *session);
