/* The files of TensorFlow's checkpoints, which share a prefix. JSON is a new reference. */
#pragma once

#include <jansson.h>

#include "common/error.h"

/* Whether that may follow the prefix in the name of one. */
bool tensorflow_is_suffix(const char *suffix);
/* For an index or a data file of V2, gives its prefix. */
bool tensorflow_find_stem(const char *directory, const char *name, char *stem, size_t size);
/* The candidate with that prefix. `names` are those in the directory. */
json_t *tensorflow_candidate(const char *directory, const json_t *names, const char *prefix);
/* The same for a prefix or any of its files, or NULL if that is none of TensorFlow's. */
json_t *tensorflow_candidate_of(const char *directory, const char *name);
/* The candidates that a state file names, oldest first. */
json_t *tensorflow_candidates(const char *directory, const char *state_file, struct error *error);
/* What a state file must say for the candidate, once its stem has been changed to that. */
json_t *tensorflow_prefix(const json_t *candidate, const char *stem);
