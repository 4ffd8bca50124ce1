/* Jobs, as new references. docs/epochctl.md lists these fields, which are public. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "client/lib/base/wire.h"

json_t *job_json_from_row(const pb_JobRow *row);
json_t *job_json_from_rank(const pb_RankRow *row);
json_t *job_json_from_event(const pb_EventRow *row);

/* Whether it is starting or running. */
bool job_json_is_live(const json_t *job);
