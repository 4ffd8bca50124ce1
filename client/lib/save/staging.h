/* Whether this rank offers a snapshot as staged. All ranks must, or it is committed. */
#pragma once

#include "client/lib/job/job.h"

/* Call once for each save, with the job locked. */
bool staging_allows(const epochd_job *job, struct series *series);
/* Of a snapshot that might have been staged. */
void staging_note_no_slot(epochd_job *job);
/* Whether any series has flush_seconds. */
bool staging_is_wanted(const epochd_job *job);
