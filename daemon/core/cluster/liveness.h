/*
 * Whether other nodes answer. Nobody polls a node that it exchanges nothing with: a node is taken
 * to be up until a link to it fails, and is then probed until it is back.
 */
#pragma once

#include "daemon/core/state/state.h"

/* Probes the node unless we already know, and will learn of any change, whether it is up. */
void liveness_track(struct core *core, uint64_t node);
/* Probes those that are down, though their next probe is not due yet. */
void liveness_probe_lost(struct core *core);
void liveness_note_message(struct core *core, uint64_t node);
void liveness_note_loss(struct core *core, uint64_t node, int64_t silent_ms);

void liveness_tick(struct core *core);
