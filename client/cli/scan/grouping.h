/* Sorts the names in one directory into the candidates that they belong to. */
#pragma once

#include <jansson.h>

#include "common/error.h"

/* Whether a file or directory of that name is a checkpoint, whatever it has in it. */
bool grouping_knows_name(const char *name, bool is_directory);
/*
 * A new array, oldest first, or NULL. `names` are those of its files, and of its directories that
 * are one checkpoint.
 */
json_t *grouping_list(const char *directory, const json_t *names, struct error *error);
/* A new candidate of that file or directory, whatever is in it. */
json_t *grouping_as_one(const char *directory, const char *name);
