/* The shared memory that snapshots are copied into. Call these with the job locked. */
#pragma once

#include "client/lib/job/job.h"

/*
 * Blocks, and gives one of the job's whose pages are all allocated. NULL with no error means that
 * there is no memory for one.
 */
struct mapped_slot *slots_claim(epochd_job *job, uint64_t bytes, struct error *error);
/* Acquires one ahead of time, and allocates its pages in the background. Warns if there is none. */
bool slots_reserve(epochd_job *job, uint64_t bytes, struct error *error);
/* Releases spare ones that are idle, and any whose memory the program needs. */
void slots_tend(epochd_job *job);
/* Unmaps all, without telling the daemon. */
void slots_unmap(epochd_job *job);
