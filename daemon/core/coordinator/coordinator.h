/* The half of the core that decides for the attempts whose chief is on this node. */
#pragma once

#include "daemon/core/state.h"

/* Returns false if the message is not one for a coordinator. */
bool coordinator_receive(struct core *core, uint64_t sender, const struct job *job,
                         const Pb__Peer *message);
void coordinator_tick(struct core *core);

uint32_t coordinator_count_workers(struct core *core, const struct job *job, uint64_t attempt);
bool coordinator_is_forming(struct core *core, const struct job *job, uint64_t attempt);
