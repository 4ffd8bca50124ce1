/*
 * A candidate is what may be a checkpoint, in one of the user's directories. It is a JSON object
 * with the fields that docs/epochctl.md lists for `ls --dir`, and these:
 *
 *   files        the paths of the files and directories that make it up
 *   sizes        as from tree_measure()
 *   found_in     the directory that was scanned
 *   manifest     for an export: its epochd.json
 *   stem         for TensorFlow: what the names of its files start with
 *   shards       for TensorFlow's V1: what follows the stem in a state file
 *   from_keras   for TensorFlow: tf-keras's ModelCheckpoint wrote it
 *
 * position.h lists the fields that give its order among others.
 */
#pragma once

#include <jansson.h>

#include "common/text.h"

#define LAYOUT_TENSORFLOW "tensorflow"
#define LAYOUT_EXPORT "epochd"
#define LAYOUT_DEEPSPEED "deepspeed"
#define LAYOUT_PLAIN "plain"

/* A new reference, with no files, position or problem. */
json_t *candidate_new(const char *directory, const char *name, const char *layout);
/* Adds a file or a directory, which is called `name` among the sizes. An empty one is a problem. */
void candidate_add_file(json_t *candidate, const char *path, const char *name);
/* How many of those have been added. */
size_t candidate_file_count(const json_t *candidate);
/* By the names among its sizes, as for filename_matches(). */
bool candidate_has_file(const json_t *candidate, const char *patterns);

/* Says why it is incomplete. The first problem stays. */
PRINTF_LIKE(2) void candidate_set_problem(json_t *candidate, const char *format, ...);
bool candidate_is_complete(const json_t *candidate);

/* A new object with only the public fields. */
json_t *candidate_to_result(const json_t *candidate);
