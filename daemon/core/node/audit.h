/* Lists a job's checkpoints, and for a `verify` request has every copy of them read. */
#pragma once

#include "daemon/core/node/session.h"

void audit_begin(struct core *core, struct session *session);
/* `problem` may be NULL. */
void audit_send_row(struct core *core, struct session *session, const Pb__CommitRecord *commit,
                    Pb__Error *problem);
