/* The steps that backups and snapshots share. Call these with the job locked. All may block. */
#pragma once

#include "client/lib/save/pending_save.h"

/*
 * Fails only for a call that cannot count as a save at all. Any other fault fails the save, which
 * must still be handed over, so that the other ranks learn of it.
 */
bool save_begin(struct save *save, epochd_job *job, int64_t epoch,
                const epochd_save_options *options, struct error *error);
/* The last step before the program goes on: records the stall, and returns a deferred failure. */
bool save_return(struct save *save, struct error *error);
/* save_hand_over() and then save_return(). It returns this save's failure too. */
bool save_finish(struct save *save, struct error *error);

/* As in_flight_await() for all saves, including one that is still being copied. */
bool save_await_all(epochd_job *job, struct error *error);
