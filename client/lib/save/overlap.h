/* A snapshot that is copied while the program goes on. Call these with the job entered. */
#pragma once

#include "client/lib/save/snapshot_copy.h"

/* Takes the snapshot over, unless it returns false. */
bool overlap_begin(epochd_job *job, struct snapshot *snapshot);
/* Whether a slot is still being filled, or has yet to be handed over. */
bool overlap_is_under_way(const epochd_job *job);
/* Waits for the copy, if there is one, and sees that it is handed over. Keeps any failure. */
void overlap_finish(epochd_job *job);
/* Waits for the copy, which is then never to be committed. */
void overlap_spoil(epochd_job *job, const struct error *trouble);
