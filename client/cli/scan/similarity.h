/* Checkpoints of no known layout give themselves away by being like one another. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* An entry of entry.h for each of those names that has its like among the others. Logs and the
 like count only `with_logs`. */
json_t *similarity_find_candidates(const char *directory, const json_t *names, bool with_logs);
