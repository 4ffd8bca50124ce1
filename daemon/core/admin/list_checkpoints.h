/* Lists a job's checkpoints, and for a `verify` request has every copy of them read. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/message.h"

void list_checkpoints_begin(struct core *core, struct session *session);
/* `problem` may be NULL. */
void list_checkpoints_send_row(struct core *core, struct session *session,
                               const Pb__CommitRecord *commit, Pb__Error *problem);
