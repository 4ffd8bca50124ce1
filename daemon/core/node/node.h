/* The half of the core that serves this node's clients and keeps its store in order. */
#pragma once

#include "daemon/core/state.h"

/* Compares the store with the catalog, and then emits ACTION_READY. */
void node_recover(struct core *core);
void node_free(struct core *core);
void node_tick(struct core *core);

void node_connect(struct core *core, uint32_t connection, uint32_t uid, uint32_t pid);
void node_read_frame(struct core *core, uint32_t connection, const uint8_t *data, size_t size);
void node_refuse_frame(struct core *core, uint32_t connection, size_t size);
void node_disconnect(struct core *core, uint32_t connection);

/* A message from the coordinator on node `sender`. */
void node_receive(struct core *core, uint64_t sender, const struct job *job,
                  const Pb__Peer *message);
