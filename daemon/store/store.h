/*
 * The checkpoints on this node's disk, and its snapshot memory. The store decides nothing.
 * An archive in a directory has the same layout, and is a store too, which no user may enter.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "daemon/model/message.h"

struct shared_parts;
struct throttle;
struct usage;

struct store {
    char *path; /* absolute, with no link in it */
    int fd, lock_fd;
    uint64_t node, inode;
    uint64_t catalog;            /* that it belonged to when it was opened, or 0 */
    Pb__KnownNodes *known_nodes; /* as of then, or NULL */
    bool had_bad_identity;
    bool serves_all_users, is_archive;
    bool is_shared;   /* with the group of its directory, for daemons whose uids differ */
    bool is_volatile; /* it is on tmpfs or ramfs */
    struct shared_parts *shared_parts; /* NULL in an archive, as is the next */
    struct usage *usage;

    struct throttle *save_throttle, *scrub_throttle; /* or NULL */
};

static inline mode_t store_mode(const struct store *store, mode_t mode)
{
    return store->is_shared ? mode | (mode & S_IRWXU) >> 3 : mode;
}

/* Of a stored file. Only its user can get as far as its directory. */
static inline mode_t read_only(mode_t mode)
{
    return mode & S_IXUSR ? 0555 : 0444;
}
