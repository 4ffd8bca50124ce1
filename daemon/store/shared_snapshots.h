/* Snapshots that other nodes may fetch from memory, while they are being written here. */
#pragma once

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/files/source.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

struct shared_snapshots *shared_snapshots_new(void);
/* Accepts NULL. */
void shared_snapshots_free(struct shared_snapshots *snapshots);

/* Sets `sums` to the checksums of the task's part, if it is shared. The caller frees them. */
void shared_snapshots_find_sums(struct shared_snapshots *snapshots, const struct task *task,
                                struct blob *sums);

struct snapshot_reader {
    struct part_source source;
    struct shared_snapshots *snapshots;
    const struct task *task;
};

/* Returns false if the task's part is not shared. Otherwise, clear its source afterwards. */
bool snapshot_reader_open(struct snapshot_reader *reader, struct shared_snapshots *snapshots,
                          const struct task *task);

bool store_share_snapshot(const struct store *store, struct task *task, struct error *error);
bool store_unshare_snapshots(const struct store *store, struct task *task, struct error *error);
