/* The node, and what fills it, for people. */
#pragma once

#include "client/cli/terminal/format.h"

void status_show(const json_t *status);
/* These take the report of `status`. */
formatter status_format_disk, status_format_snapshots;
