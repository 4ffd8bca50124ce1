/* Finds checkpoints of no known layout by their likeness to one another, in name or contents. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/*
 * A new array with a candidate for each of `names` that is like another of them. Logs and other
 * auxiliary files count only `with_logs`.
 */
json_t *similarity_find_candidates(const char *directory, const json_t *names, bool with_logs);
