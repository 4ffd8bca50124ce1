/*
 * Shared memory for one snapshot. It belongs to a job and counts against that job's user. A
 * worker's connection and a save each hold a reference, and it is unmapped with the last.
 */
#pragma once

#include "daemon/core/replica/account.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"

struct slot {
    unsigned refs;
    struct job job;
    struct account *account;
    void *memory; /* NULL until it is mapped */
    uint64_t bytes;
    bool busy; /* a save is reading it */
};

/* Whether the node's budget and the user's quota allow that much more. */
bool slot_can_afford(const struct core *core, const struct account *account, uint64_t more_bytes);
/* Counts from now on. The caller has it mapped, with TASK_MAP_SLOT. */
struct slot *slot_new(struct core *core, const struct job *job, uint64_t bytes);
struct slot *slot_ref(struct slot *slot);
/* Accepts NULL. */
void slot_unref(struct core *core, struct slot *slot);
/* For one that was mapped and never given to a worker: also closes its descriptor. */
void slot_discard(struct core *core, struct slot *slot, int fd);
