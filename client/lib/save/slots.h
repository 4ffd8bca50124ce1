/* The shared memory that snapshots are copied into. Call these with the job entered. */
#pragma once

#include "client/lib/job/job.h"

/* Gives one whose pages are all there, or NULL; without an error, there is no memory for one. */
struct mapped_slot *slots_claim(epochd_job *job, uint64_t bytes, struct error *error);
/* Gives back spare ones that are idle, and any that the program needs the room of. */
void slots_tend(epochd_job *job);
void slots_unmap(epochd_job *job);
