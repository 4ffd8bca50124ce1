/* Finding the checkpoints that other tools, or an export, have written. See entry.h. */
#pragma once

#include <jansson.h>

#include "proto/error.h"

/* Oldest first. `state_file` is NULL for TensorFlow's usual one, if that is there. */
json_t *scan_directory(const char *directory, const char *state_file, struct error *error);
/* By the names in it alone. */
json_t *scan_names(const char *directory, struct error *error);
bool scan_knows_name(const char *name);
