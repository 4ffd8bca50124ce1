/* Finding the checkpoints that other tools, or an export, have written. See entry.h. */
#pragma once

#include <jansson.h>

#include "common/error.h"

/* Oldest first. `state_file` is NULL for TensorFlow's usual one, if that is there. */
json_t *scan_directory(const char *directory, const char *state_file, struct error *error);
/* The names in it that none of its entries has, and that have none below them. */
json_t *scan_unclaimed(const char *directory, const json_t *candidates);
/* Whether the directory is known to be one checkpoint, and not a directory of them. */
bool scan_is_one(const char *path);
/* A file, a prefix or a directory as one checkpoint, with the files beside it that belong to it. */
json_t *scan_one(const char *path, struct error *error);
