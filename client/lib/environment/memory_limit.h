/* How much more memory this process can use, besides what it has been seen to need at its peak. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/memory_room.h"

/* Before a cgroup's limit kills or throttles it. It may be negative, and is INT64_MAX without one.
 */
int64_t memory_limit_bytes_left(const struct memory_room *room);
/* Whether its slots could stay after a crash, with room for the restart beside them. */
bool memory_limit_is_ample(const struct memory_room *room);
