/* The final states of a run that has ended go after keep-finished, or when a save needs the room.
 */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"

/* What a save adds to the disk, and to its user's quota. */
struct room {
    uint64_t disk_bytes, quota_bytes;
};

/* For each reconcile. */
void final_states_review(struct core *core, const struct job *job, const struct ledger *ledger,
                         bool is_maintainer);
/* Whether this node holds any that could go. */
bool final_states_can_evict(const struct core *core);
/* Deletes them, oldest first, until the job has that room. Calls back, perhaps at once. */
void final_states_evict(struct core *core, const struct job *job, struct room room,
                        completion *ready, void *owner);
void final_states_free(struct core *core);
