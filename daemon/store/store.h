/* The checkpoints on this node's disk, and its snapshot memory. Decides nothing. */
#pragma once

#include "daemon/core/task.h"

struct store {
    char *path; /* absolute, with no link in it */
    int fd, lock_fd;
    uint64_t node, inode;
    bool serves_all_users;
};

/*
 * Creates the state directory if need be, locks it, and removes the temporary files of the last
 * daemon. Refuses one that is in use or of a newer format, and then changes nothing in it.
 */
bool store_open(struct store *store, const char *path, struct error *error);
void store_close(struct store *store);

/* Blocks. Any number of threads may call it at once. */
void store_perform(const struct store *store, struct task *task);
/* Whether the time that a task takes grows with the size of a checkpoint. */
bool store_is_bulk_work(const struct task *task);
