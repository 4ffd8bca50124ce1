/* An operator's changes to a job's checkpoints: delete-backup, rm, rollback, pin and unpin. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/message.h"

void job_edit_begin(struct core *core, struct session *session);
void job_edit_closed(struct core *core, struct session *session, const Pb__Answer *answer);
