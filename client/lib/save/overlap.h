/* A snapshot that is copied while the program goes on. Call these with the job locked. */
#pragma once

#include "client/lib/save/snapshot_copy.h"

/* Owns the snapshot from here on, unless it returns false. */
bool overlap_begin(epochd_job *job, struct snapshot *snapshot);
/* Whether a slot is still being filled, or has yet to be handed over. */
bool overlap_is_under_way(const epochd_job *job);
/* Waits for the copy, if there is one, hands it over and frees it. Defers any failure. */
void overlap_finish(epochd_job *job);
/* Waits for the copy, which is then never to be committed. */
void overlap_fail(epochd_job *job, const struct error *failure);
