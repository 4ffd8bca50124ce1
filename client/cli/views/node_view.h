/* A node, and what fills its disk and memory, for people. These take the result of `status`. */
#pragma once

#include "client/cli/terminal/cell.h"

void node_view_print(const json_t *status);
struct cell node_view_format_disk(const json_t *status);
struct cell node_view_format_snapshots(const json_t *status);
