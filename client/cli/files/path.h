/* Questions about one of the user's paths. Links are followed, and names need not be text. */
#pragma once

#include <jansson.h>

#include "common/error.h"

/* A new array of the names in a directory, sorted. NULL on failure. */
json_t *path_list(const char *directory, struct error *error);
/* `name` may be empty, for the directory itself. */
bool path_exists(const char *directory, const char *name);
bool path_is_directory(const char *path);
bool path_is_link(const char *path);
