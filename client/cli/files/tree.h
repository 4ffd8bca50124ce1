/* Walking a tree of the user's files. Links are followed, and names need not be text. */
#pragma once

#include <jansson.h>
#include <stdint.h>
#include <sys/stat.h>

#include "common/error.h"

struct tree_entry {
    const char *path;
    const char *relative_path; /* from the top of the walk, which is "" */
    struct stat status;
};

typedef bool tree_visitor(void *context, const struct tree_entry *entry, struct error *error);

/* Visits a directory before its contents. Stops at the first failure, or at a special file. */
bool tree_walk(const char *path, tree_visitor *visit, void *context, struct error *error);
/* Adds the size of each file to the object `sizes`, under `name` and then its path within `path`.
 */
bool tree_measure(const char *path, const char *name, json_t *sizes, struct error *error);
/* The sum of such sizes. */
uint64_t tree_total(const json_t *sizes);
