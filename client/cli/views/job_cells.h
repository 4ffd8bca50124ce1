/* How jobs are faring, for people. */
#pragma once

#include "client/cli/terminal/format.h"

void overview_jobs(const json_t *jobs);
void overview_job(const json_t *job);

/* These take a job's report. */
formatter overview_ranks, overview_copies, overview_note;
/* Gives empty cells if all the jobs are the caller's. */
formatter *overview_owner_column(const json_t *jobs);
bool overview_is_live(const json_t *job);
