/* What each user takes of this node. The figures for the disk are those of its last measurement. */
#pragma once

#include "daemon/base/list.h"
#include "daemon/core/state/state.h"
#include "daemon/model/disk_limits.h"
#include "daemon/model/task.h"

struct account {
    struct list in_core;
    uint32_t uid;
    unsigned refs;
    uint64_t connections, snapshot_bytes;
    uint64_t stored_bytes, writing_bytes, taken_bytes;
    bool is_prepared; /* its directories have been made and synced */
    bool purging;
    bool overlaps_save; /* a save may have overlapped the last measurement */
};

/* Finds or makes it, and returns a reference. */
struct account *account_open(struct core *core, uint32_t uid);
void account_unref(struct account *account);
uint64_t account_disk_bytes(const struct account *account);

/* Those of the settings in force. */
struct disk_limits accounts_disk_limits(const struct core *core);

/* Until a measurement says better. */
void accounts_note_written(struct core *core, uint32_t uid, uint64_t bytes);

/* `done` calls accounts_update() first. */
struct task *accounts_measure(struct core *core, enum walk_scope scope, task_done *done,
                              void *owner);
void accounts_update(struct core *core, const struct task *measurement);

void accounts_free(struct core *core);
