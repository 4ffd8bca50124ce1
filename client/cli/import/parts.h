/* Which of a candidate's files go into the chief's part, and which into each rank's shard. */
#pragma once

#include "client/cli/files/copier.h"
#include "client/cli/import/launch.h"

/* 1, unless it is an export with shards. */
bool import_parts_count_ranks(const json_t *candidate, int64_t *world_size, struct error *error);
/* Into the save that the launch has begun. An export's files are checked against its manifest. */
bool import_parts_copy(struct copier *copier, const struct import_launch *launch,
                       struct error *error);
