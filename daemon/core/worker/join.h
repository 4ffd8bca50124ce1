/*
 * How a worker finds its attempt. The chief asks its own node to start one. Every other rank
 * watches the job's record, and asks the coordinator named there until one admits it.
 *
 * A worker whose coordinator is lost, or whose daemon has restarted, is adrift: it goes on working,
 * while the same search runs in the background for the attempt that continues its launch.
 */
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
/* False once a seeking worker has waited for too long. */
bool join_tick(struct core *core, struct session *session, struct error *error);
