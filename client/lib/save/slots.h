/* The shared memory that snapshots are copied into. Call these with the job locked. */
#pragma once

#include "client/lib/job/job.h"

/*
 * Blocks, and returns a slot whose pages are all allocated. It stays the job's. NULL with no error
 * means that there is no memory for one.
 */
struct mapped_slot *slots_acquire(epochd_job *job, uint64_t bytes, struct error *error);
/* Has it pinned for copies from that GPU, in the background, once it is handed over. */
void slots_want_pin(struct mapped_slot *slot, int64_t device);
/*
 * Acquires up to `count` ahead of time, and prepares their pages in the background. Warns if there
 * is none. `device` is the GPU to pin them for, or NULL.
 */
bool slots_reserve(epochd_job *job, unsigned count, uint64_t bytes, const int64_t *device,
                   struct error *error);
/* Unmaps the one that holds that commit, so that it can be restored from. Returns its bit, or 0. */
uint32_t slots_give_up(epochd_job *job, uint64_t commit_id);
/* As epochd_hold(), where *tensors is NULL at first. */
bool slots_hold(epochd_job *job, epochd_tensors **tensors, struct error *error);
/* Releases spare ones that are idle, and any whose memory the program needs. */
void slots_release_unused(epochd_job *job);
/* Unmaps all, without telling the daemon. */
void slots_unmap_all(epochd_job *job);
