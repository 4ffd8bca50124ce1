/* The node's side of restore and delete-backup, and of what a worker does with a restored one. */
#pragma once

#include "daemon/core/node/crew.h"

/* Requests. */
void collective_call(struct core *core, struct session *session);
void collective_open_shard(struct core *core, struct session *session);
void collective_reject(struct core *core, struct session *session);
void collective_release(struct core *core, struct session *session);

/* Messages from the coordinator. */
void collective_check(struct core *core, struct crew *crew, const Pb__Check *check);
void collective_outcome(struct core *core, struct crew *crew, const Pb__Outcome *outcome);
