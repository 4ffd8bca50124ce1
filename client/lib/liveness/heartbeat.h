/* A thread that shows the worker to be alive, and answers polls, however busy the program is. */
#pragma once

#include "client/lib/job/job.h"

struct heartbeat *heartbeat_start(epochd_job *job, struct error *error);
/* Accepts NULL. */
void heartbeat_stop(struct heartbeat *heartbeat);
