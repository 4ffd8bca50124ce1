/* Listing and copying the user's files. Links are followed, and names need not be text. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "common/error.h"

/* The names in a directory, sorted. */
json_t *path_list(const char *directory, struct error *error);
/* Whether one of those names matches, as for filename_matches(). */
bool filename_any_matches(const json_t *names, const char *patterns);
bool path_exists(const char *directory, const char *name);
bool path_is_directory(const char *path);
bool path_is_link(const char *path);
/* Adds the size of each file to `sizes`, by `name` and then its path within `path`. */
bool tree_measure(const char *path, const char *name, json_t *sizes, struct error *error);
uint64_t tree_total(const json_t *sizes);

/* Shows its progress on a terminal. */
struct copier {
    uint64_t done_bytes, total_bytes;
    json_t *copied; /* of each file its size and checksum, by its name as in tree_measure() */
};

/* A directory's contents are added to `to`, which is made if need be. No file is replaced. */
bool copier_copy(struct copier *copier, const char *from, const char *to, const char *name,
                 struct error *error);
void copier_close(struct copier *copier);
