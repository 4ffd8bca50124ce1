/* What a complete checkpoint must have. Where it does not, these set the problem of the candidate.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>

/* One of its files must match `patterns`. `what` names that file in the problem. */
void require_file(json_t *candidate, const char *patterns, const char *what);
/* `name` must exist in the directory. */
void require_path(json_t *candidate, const char *directory, const char *name);
/* Its files whose names are `before`, I-of-N and `after` must be there for each I. */
void require_shards(json_t *candidate, const char *before, const char *after);

/* Collects in the object `ends` how long each file must be at least. */
void require_note_extent(json_t *ends, const char *name, uint64_t offset, uint64_t size);
/* Those files must be in the directory, and that long. */
void require_extents(json_t *candidate, const char *directory, json_t *ends);

/* Reads a file that must be JSON if it is there. Gives a new reference, or NULL. */
json_t *require_json(json_t *candidate, const char *directory, const char *name);
