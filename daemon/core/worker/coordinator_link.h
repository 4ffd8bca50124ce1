/* What passes between a coordinator and this node's workers, and what its loss does to them. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/core/worker/local_group.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

/* Any message that a coordinator sends to the members of its attempt. */
void coordinator_link_receive(struct core *core, uint64_t sender, const struct job *job,
                              const Pb__Peer *message);
/* Passes on a worker's side of a save agreement. */
void coordinator_link_forward(struct core *core, struct session *session,
                              const Pb__Request *request);
/* Detaches the workers whose coordinator was on that node, and fails the saves being written. */
void coordinator_link_lose(struct core *core, uint64_t node, int64_t silent_ms);

/* Fails their other saves too, if no coordinator has been found in time. It may free the group. */
void coordinator_link_tick(struct core *core, struct local_group *group);
