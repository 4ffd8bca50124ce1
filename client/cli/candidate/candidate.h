/*
 * A checkpoint in one of the user's directories, as a JSON object with the fields that
 * docs/epochctl.md lists for `ls --dir`, and these:
 *
 *   files    the paths of the files and directories that make it up
 *   sizes    as from tree_measure()
 *   home     the directory that it was found in
 *   stem     for TensorFlow: what the names of its files start with
 *
 * position.c keeps its order among others in further fields.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "common/error.h"

#define LAYOUT_TENSORFLOW "tensorflow"
#define LAYOUT_EXPORT "epochd"
#define LAYOUT_DEEPSPEED "deepspeed"
#define LAYOUT_PLAIN "plain"

json_t *candidate_new(const char *directory, const char *name, const char *layout);
/* `name` is what it is called among the sizes. */
void candidate_add_file(json_t *candidate, const char *path, const char *name);
/* The first problem stays. */
PRINTF_LIKE(2) void candidate_set_problem(json_t *candidate, const char *format, ...);
bool candidate_is_whole(const json_t *candidate);

/* By the names among its sizes, as for filename_matches(). */
bool candidate_has_file(const json_t *candidate, const char *patterns);
/* It lacks `what` unless it has such a file. */
void candidate_require(json_t *candidate, const char *patterns, const char *what);
/* Collects in `ends` how long each file must be at least, and then checks that. */
void candidate_note_extent(json_t *ends, const char *name, uint64_t offset, uint64_t size);
void candidate_check_extents(json_t *candidate, const char *directory, json_t *ends);
/* Its files whose names are `before`, I-of-N and `after` must be there for each I. */
void candidate_check_shards(json_t *candidate, const char *before, const char *after);

/* The public fields. */
json_t *candidate_to_result(const json_t *candidate);
