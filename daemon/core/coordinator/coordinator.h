/* The half of the core that decides for the attempts whose chief is on this node. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

/* Returns false if the message is not one for a coordinator. */
bool coordinator_receive(struct core *core, uint64_t sender, const struct job *job,
                         const Pb__Peer *message);
void coordinator_tick(struct core *core);
void coordinator_lose_node(struct core *core, uint64_t node, int64_t silent_ms);
