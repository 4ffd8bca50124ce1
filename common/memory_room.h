/* How much memory is left to this process, under its cgroups' limits and on its node. */
#pragma once

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

struct memory_room {
    const struct cgroup_version *version; /* NULL if no cgroup controls the memory */
    char directory[PATH_MAX];             /* of this process's own */
    size_t mount_length;                  /* of the start of that path which is the mount point */
};

void memory_room_find(struct memory_room *room);
/* Under the tightest limit, less a margin. It may be negative, and is INT64_MAX without a limit. */
int64_t memory_room_cgroup_bytes(const struct memory_room *room);
/*
 * The same on the node too, if all shared memory in use were needed a second time, as it is by a
 * job that restarts beside its old slots. Negative if the node does not say.
 */
int64_t memory_room_spare_bytes(const struct memory_room *room);
/* A size from a file under /proc, or 0. */
int64_t memory_room_proc_bytes(const char *file, const char *key);
