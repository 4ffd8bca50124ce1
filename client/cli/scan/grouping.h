/* Sorts the names in one directory into the checkpoints that they belong to. See entry.h. */
#pragma once

#include <jansson.h>

#include "common/error.h"

/* Whether a file or directory of that name is a checkpoint, whatever it has in it. */
bool grouping_knows_name(const char *name, bool is_directory);
/* Oldest first. `names` are those of its files, and of its directories that are one checkpoint. */
json_t *grouping_list(const char *directory, const json_t *names, struct error *error);
/* Takes that file or directory as one checkpoint. */
json_t *grouping_take(const char *directory, const char *name);
