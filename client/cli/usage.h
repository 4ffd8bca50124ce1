/* The node, and what fills it, for people. */
#pragma once

#include "client/cli/format.h"

void usage_show_status(const json_t *status);
/* These take the report of `status`. */
formatter usage_format_disk, usage_format_snapshots;
