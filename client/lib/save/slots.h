/* The shared memory that snapshots are copied into. Call these with the job locked. */
#pragma once

#include "client/lib/job/job.h"

/*
 * Blocks, and returns a slot whose pages are all allocated. It stays the job's. NULL with no error
 * means that there is no memory for one.
 */
struct mapped_slot *slots_acquire(epochd_job *job, uint64_t bytes, struct error *error);
/* Acquires one ahead of time, and allocates its pages in the background. Warns if there is none. */
bool slots_reserve(epochd_job *job, uint64_t bytes, struct error *error);
/* Releases spare ones that are idle, and any whose memory the program needs. */
void slots_release_unused(epochd_job *job);
/* Unmaps all, without telling the daemon. */
void slots_unmap_all(epochd_job *job);
