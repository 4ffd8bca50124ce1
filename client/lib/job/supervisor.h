/*
 * A worker under `epochctl run`. Without that, these do nothing. Call them with the job locked,
 * except the two that report.
 */
#pragma once

#include "client/lib/job/job.h"
#include "proto/run_report.h"

/* After the join. Has SIGTERM ask for a stop, unless the program has a use for it. */
void supervisor_attach(epochd_job *job);
/* Returns false, with errno set, if it could not be sent. */
bool supervisor_report(const epochd_job *job, enum run_report_kind kind);
/* From the heartbeat. If the supervisor has been killed, this process gets SIGTERM. */
void supervisor_report_progress(epochd_job *job);
void supervisor_note_commit(epochd_job *job, const pb_SaveResult *result);
/*
 * The launch cannot save any more. If a SIGTERM was caught that the program had not asked for, it
 * ends the process after all: a launcher is waiting for that, to restart the ranks.
 */
void supervisor_yield_to_sigterm(epochd_job *job);
