/* The pages of one slot: allocating, pinning and protecting them. Call these with the job locked.
 */
#pragma once

#include "client/lib/job/job.h"

/* Allocates them in the background, and pins them if that is wanted. */
void slot_pages_prepare(struct mapped_slot *slot);
/* Blocks until they are all there and writable, unless the slot proves too large. */
void slot_pages_open(epochd_job *job, struct mapped_slot *slot);
/* Once the snapshot is in them. */
void slot_pages_close(struct mapped_slot *slot);
/* Clears the slot. Accepts one that is not mapped. */
void slot_pages_unmap(struct mapped_slot *slot);
