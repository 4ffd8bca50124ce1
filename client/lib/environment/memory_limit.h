/* How much more memory this process can take before a limit of its cgroups kills or throttles it.
 */
#pragma once

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

struct headroom {
    const struct cgroup_version *version; /* NULL if no cgroup controls the memory */
    char directory[PATH_MAX];             /* of this process's own */
    size_t mount_length;                  /* of the part that is the outermost one in sight */
};

void headroom_find(struct headroom *headroom);
/*
 * What is left under the tightest limit, less a margin and what this process has been seen to need
 * at its peak. It is negative if even that is not left, and INT64_MAX without a limit.
 */
int64_t headroom_bytes(const struct headroom *headroom);
