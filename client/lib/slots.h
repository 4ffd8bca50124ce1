/* The shared memory that snapshots are copied into. Call these with the job entered. */
#pragma once

#include "client/lib/job.h"

/* Gives one whose pages are all there, or NULL; without an error, the daemon has none to give. */
struct mapped_slot *slots_claim(epochd_job *job, uint64_t bytes, struct error *error);
void slots_unmap(epochd_job *job);
