/* The checkpoints on this node's disk, and its snapshot memory. Decides nothing. */
#pragma once

#include "daemon/model/task.h"
#include "daemon/io/throttle.h"

struct store {
    char *path; /* absolute, with no link in it */
    int fd, lock_fd;
    uint64_t node, inode;
    uint64_t catalog; /* that it belonged to when it was opened, or 0 */
    bool serves_all_users, is_archive;
    bool is_volatile;      /* it is on tmpfs or ramfs */
    struct shared_snapshots *snapshots; /* NULL in an archive, as is the next */
    struct usage *usage;
    const char *archive_path;                         /* or NULL */
    struct throttle *save_throttle, *scrub_throttle; /* or NULL */
};

/*
 * Creates the state directory if need be, locks it, and removes the temporary files of the last
 * daemon. Refuses one that is in use, of a newer format, or new and in the place of a mount that
 * is missing, and then changes nothing in it.
 */
bool store_open(struct store *store, const char *path, const char *archive_path,
                struct error *error);
void store_close(struct store *store);

/* Blocks. Any number of threads may call it at once. Not for TASK_FETCH_PART. */
void store_perform(const struct store *store, struct task *task);

/* Tasks of one lane never wait for those of another. */
enum lane {
    LANE_QUICK,
    LANE_BULK, /* takes longer the larger the checkpoint is */
    /* From here on, they give way to the training. */
    LANE_SAVE,
    LANE_ARCHIVE,
    LANE_NETWORK,
    LANE_COUNT,
};

enum lane store_lane(const struct task *task);
