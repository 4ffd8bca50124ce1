/* The half of the core that serves this node's clients and keeps its store in order. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

/* Scans the store, and then registers in the cluster. */
void node_recover(struct core *core);
void node_free(struct core *core);
void node_tick(struct core *core);

void node_lose_peer(struct core *core, uint64_t node, int64_t silent_ms);
/* Any message that is not for a coordinator. */
void node_receive(struct core *core, uint64_t sender, const struct job *job,
                  const Pb__Peer *message);
