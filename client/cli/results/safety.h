/* The verdict on a job: what would it have to go on from, if it failed now? */
#pragma once

#include "client/cli/terminal/format.h"
#include "client/lib/base/wire.h"

/* One of the public words that docs/epochctl.md lists. */
const char *safety_judge(const pb_JobRow *row);

/* These take a job's report. */
formatter safety_format, safety_explain;
/* Whom it waits for, and which of its ranks are in trouble. */
formatter safety_format_wait, safety_format_ranks;
bool safety_needs_attention(const json_t *job);
