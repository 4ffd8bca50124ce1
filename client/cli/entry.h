/*
 * A checkpoint in one of the user's directories, as a JSON object with the fields that
 * docs/epochctl.md lists for `ls --dir`, and these:
 *
 *   files    the paths of the files and directories that make it up
 *   sizes    as from tree_measure()
 *   stem     for TensorFlow: what the names of its files start with
 */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "proto/error.h"

#define LAYOUT_TENSORFLOW "tensorflow"
#define LAYOUT_EXPORT "epochd"

json_t *entry_new(const char *directory, const char *name, const char *layout);
/* A ckpt-N has finished N epochs. Any other number is a step, as it stands. */
void entry_set_number(json_t *entry, const char *name, uint64_t number);
/* `name` is what it is called among the sizes. */
void entry_add_file(json_t *entry, const char *path, const char *name);
/* The first problem stays. */
PRINTF_LIKE(2) void entry_set_problem(json_t *entry, const char *format, ...);
bool entry_is_whole(const json_t *entry);
/* For qsort(), by position. */
int entry_compare(const void *left, const void *right);

/* Its files whose names are `before`, I-of-N and `after` must be there for each I. */
void entry_check_shards(json_t *entry, const char *before, const char *after);

/* The public fields. */
json_t *entry_report(const json_t *entry);
