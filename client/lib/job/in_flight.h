/* The saves that a worker has handed over, until their results. Call these with the job locked. */
#pragma once

#include "client/lib/job/job.h"

/* Before the hand-over, since the result may come first. There must be room for it. */
void in_flight_add(epochd_job *job, struct save_in_flight save);
/* With its result, or with NULL if the hand-over was refused. Defers its failure. */
void in_flight_end(epochd_job *job, uint64_t ticket, const pb_SaveResult *result);

/* Whether any is on its way to the disk, and not just staged. */
bool in_flight_is_writing(const epochd_job *job);
bool in_flight_uses(const epochd_job *job, const struct mapped_slot *slot);

/* Has the staged ones committed. From here on, the loss of one is a failure. */
void in_flight_flush(epochd_job *job);
/*
 * Blocks until at most `limit` are in flight, and defers their failures. It fails only for an
 * interruption or a time-out.
 */
bool in_flight_await(epochd_job *job, unsigned limit, struct error *error);
