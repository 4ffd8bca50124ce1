/*
 * TensorFlow's state file, a CheckpointState in protobuf's text format. It is held as an object
 * with an array for each field: of strings, or of numbers as they were written.
 */
#pragma once

#include <jansson.h>

#include "common/error.h"

#define TFSTATE_DEFAULT_NAME "checkpoint"

/* These three give new references. The first is NULL on failure. */
json_t *tfstate_read(const char *path, struct error *error);
json_t *tfstate_new(void);
/* The prefixes that it names, each once, with the newest last. */
json_t *tfstate_prefixes(const json_t *state);
/* Adds the prefix as the newest. */
void tfstate_add(json_t *state, const char *prefix);
/* The file must not exist yet. */
bool tfstate_write(const json_t *state, const char *path, struct error *error);
