/*
 * Shared memory for one snapshot. It belongs to a job and counts against that job's user. A
 * worker's connection and a save each hold a reference, and it is unmapped with the last.
 */
#pragma once

#include "daemon/core/replica/account.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"

/* A file in a slot. */
struct slot_part {
    uint32_t number;
    uint64_t offset, bytes;
};

struct slot {
    unsigned refs;
    struct job job;
    struct account *account;
    void *memory; /* NULL until it is mapped */
    uint64_t bytes;
    bool busy; /* a save is reading it */

    /* For staying resident, once its worker and its save have let go of it. */
    bool has_fd, is_for_restore;
    int fd;
    Pb__CommitRecord *commit; /* that it was last written for, or NULL */
    struct slot_part parts[2];
    size_t part_count;
};

/* Whether the node's budget and the user's quota allow that much more. */
bool slot_can_afford(const struct core *core, const struct account *account, uint64_t more_bytes);
/* Counts from now on. The caller has it mapped, with TASK_MAP_SLOT. */
struct slot *slot_new(struct core *core, const struct job *job, uint64_t bytes);
void slot_set_mapped(struct slot *slot, const struct task *task);
/* Notes that the file at `start` is being written as that part. Ignores a NULL `start`. */
void slot_add_part(struct slot *slot, const Pb__CommitRecord *commit, uint32_t number,
                   const void *start, uint64_t bytes);
/* Its worker is about to overwrite them. */
void slot_forget_parts(struct slot *slot);
struct slot *slot_ref(struct slot *slot);
/* Accepts NULL. */
void slot_unref(struct core *core, struct slot *slot);
/* For one that was mapped and never given to a worker: also closes its descriptor. */
void slot_discard(struct core *core, struct slot *slot, int fd);
