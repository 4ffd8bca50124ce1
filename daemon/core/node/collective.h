/* The node's side of the calls that concern a worker's whole attempt. */
#pragma once

#include "daemon/core/node/crew.h"

/* Requests. */
void collective_call(struct core *core, struct session *session);
void collective_reject(struct core *core, struct session *session);
void collective_check_fenced(struct core *core, struct session *session);

/* Messages from the coordinator. */
void collective_check(struct core *core, struct crew *crew, const Pb__Check *check);
void collective_outcome(struct core *core, struct crew *crew, const Pb__Outcome *outcome);
