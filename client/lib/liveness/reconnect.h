/* Surviving a restart of the worker's own daemon. Call these with the job locked. */
#pragma once

#include "client/lib/job/job.h"

/*
 * Handles notices, and if the daemon has gone, waits a while for it to come back. If it does not,
 * the channel stays broken, for the caller's request to fail on.
 */
void reconnect_blocking(epochd_job *job);
/* The same with one try, which waits for no absent daemon. Returns whether another is needed. */
bool reconnect_once(epochd_job *job);
