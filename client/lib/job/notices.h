/* What the daemon sends a worker unasked: save results, warnings, polls and the like. */
#pragma once

#include "client/lib/job/job.h"

/* The on_message of a worker's channel, whose `owner` is the job. It runs with the job locked. */
void notices_handle(void *owner, const pb_Reply *notice);
