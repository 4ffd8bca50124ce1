/* Finding the checkpoints that other tools, or an export, have written. It only reads. */
#pragma once

#include <jansson.h>

#include "common/error.h"

/*
 * A new array of candidates, oldest first, or NULL. `state_file` is NULL for TensorFlow's usual
 * one, if that is there.
 */
json_t *scan_directory(const char *directory, const char *state_file, struct error *error);
/* A new array of the names in it that none of its candidates has, or lies below. */
json_t *scan_unused_names(const char *directory, const json_t *candidates);
/* Whether the directory is known to be one checkpoint, and not a directory of them. */
bool scan_is_checkpoint(const char *path);
/* A file, a prefix or a directory as one new candidate, with the files beside it that belong to it.
 */
json_t *scan_one(const char *path, struct error *error);
