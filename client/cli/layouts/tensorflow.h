/* The files of TensorFlow's checkpoints, which share a prefix. */
#pragma once

#include <jansson.h>

#include "common/error.h"

/* Whether that may follow the prefix in the name of one. */
bool tensorflow_is_suffix(const char *suffix);
/* For an index or a data file of V2, gives its prefix. */
bool tensorflow_find_stem(const char *directory, const char *name, char *stem, size_t size);
/* For contents.c: holds the data files beside an index against it. */
void tensorflow_check_index(json_t *candidate, const char *directory, const char *name);
/* Gives an entry of entry.h. `names` are those in the directory. */
json_t *tensorflow_candidate(const char *directory, const json_t *names, const char *prefix);
/* The same for a prefix or any of its files, or NULL if that is none of TensorFlow's. */
json_t *tensorflow_candidate_of(const char *directory, const char *name);
/* The entries that a state file names, oldest first. */
json_t *tensorflow_candidates(const char *directory, const char *state_file, struct error *error);
/* What a state file must say for the entry, once its stem has been changed to that. */
json_t *tensorflow_prefix(const json_t *candidate, const char *stem);
