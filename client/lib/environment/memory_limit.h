/* How much more memory this process can use before a cgroup's limit kills or throttles it. */
#pragma once

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

struct memory_limit {
    const struct cgroup_version *version; /* NULL if no cgroup controls the memory */
    char directory[PATH_MAX];             /* of this process's own */
    size_t mount_length;                  /* of the start of that path which is the mount point */
};

void memory_limit_find(struct memory_limit *limit);
/*
 * What is left under the tightest limit, less a margin and what this process has been seen to need
 * at its peak. It is negative if even that is not left, and INT64_MAX without a limit.
 */
int64_t memory_limit_bytes_left(const struct memory_limit *limit);
