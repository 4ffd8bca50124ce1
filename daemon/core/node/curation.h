/* An operator's changes to a job's checkpoints: delete-backup, rm, rollback, pin and unpin. */
#pragma once

#include "daemon/core/node/session.h"

void curation_begin(struct core *core, struct session *session);
void curation_seized(struct core *core, struct session *session, const Pb__Answer *answer);
