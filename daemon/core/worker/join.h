/* How a worker finds its attempt. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/local_group.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

void join_begin(struct core *core, struct session *session);
void join_answered(struct core *core, struct session *session, uint64_t coordinator,
                   const Pb__Peer *message);
/* For an admission whose session has closed. */
void join_withdraw(struct core *core, uint64_t coordinator, const struct job *job,
                   const Pb__Peer *message);
void join_started(struct core *core, struct local_group *group, const Pb__Started *started);

void join_lose_node(struct core *core, struct session *session, uint64_t node);
void join_tick(struct core *core, struct session *session);
