/* The half of the core that serves this node's clients and keeps its store in order. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/model/event.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

/* Surveys the store, and then enrols in the cluster. */
void node_recover(struct core *core);
void node_free(struct core *core);
void node_tick(struct core *core);

void node_connect(struct core *core, uint32_t connection, struct caller caller);
void node_read_frame(struct core *core, uint32_t connection, const uint8_t *data, size_t size);
void node_refuse_frame(struct core *core, uint32_t connection, size_t size);
void node_disconnect(struct core *core, uint32_t connection);

/* Serves those that were waiting for the catalog or a coordinator, if they now can be. */
void node_retry_requests(struct core *core);

void node_lose_peer(struct core *core, uint64_t node, int64_t silent_ms);
/* Any message that is not for a coordinator. */
void node_receive(struct core *core, uint64_t sender, const struct job *job,
                  const Pb__Peer *message);
