/* A thread that shows the worker to be alive, and answers polls, however busy the program is. */
#pragma once

#include "client/lib/job/job.h"

/* The thread uses the job and its channel until heartbeat_stop(). */
struct heartbeat *heartbeat_start(epochd_job *job, struct error *error);
/* Waits for the thread, and frees it. Safe with the job locked. Accepts NULL. */
void heartbeat_stop(struct heartbeat *heartbeat);
