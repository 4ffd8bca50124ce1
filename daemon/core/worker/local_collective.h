/* The node's side of the calls that concern a worker's whole attempt. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/local_group.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/message.h"

/* Requests. */
void local_collective_call(struct core *core, struct session *session);
void local_collective_reject(struct core *core, struct session *session);
void local_collective_check_fenced(struct core *core, struct session *session);

/* Messages from the coordinator. */
void local_collective_check(struct core *core, struct local_group *group,
                            const Pb__RestoreCheck *check);
void local_collective_outcome(struct core *core, struct local_group *group,
                              const Pb__Outcome *outcome);
