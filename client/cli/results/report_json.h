/* What failures have cost, added up by job and by node. */
#pragma once

#include <jansson.h>

#include "client/lib/base/wire.h"

/* For report_json_add_up(). It keeps the milliseconds. */
json_t *report_json_from_cost(const pb_LaunchCost *cost);
/* Of jobs with their "costs". Gives the result of `epochctl report`, as a new reference. */
json_t *report_json_add_up(const json_t *jobs, int64_t since_ms);
