/* A walk through a worker's directory that meets only its user's directories and regular files. */
#pragma once

#include <sys/stat.h>

#include "common/error.h"

struct walk_entry {
    int dir;
    const char *name;
    const char *path; /* from the top, which itself has "" */
    int fd;           /* read-only */
    struct stat status;
};

typedef bool walk_visitor(void *context, const struct walk_entry *entry, struct error *error);

/*
 * Visits `name` and everything in it, each directory before it is listed. Fails with Invalid at
 * anything else, and past the limits of a part.
 */
bool walk(int dir, const char *name, uid_t uid, walk_visitor *visit, void *context,
          struct error *error);
