/*
 * What has really happened to each job, which no daemon knows. Each change to the catalog and each
 * removal from a disk is checked against it, at the moment when it takes effect.
 */
#pragma once

#include "daemon/model/ledger.h"
#include "tests/sim/disk.h"
#include "tests/sim/host.h"
#include "tests/sim/launch.h"

/* A checkpoint that was committed. */
struct saved {
    struct checkpoint_ref ref;
    struct launch *launch;
    uint32_t step;
    Pb__CommitRecord *record; /* as the catalog has it, or last had it */
    bool listed, was_pruned;
    bool destroyed; /* faults have, at some time, left a part without an intact copy */
    int64_t committed_ms;
    int64_t changed_ms;  /* when it was last rejected, brought back, moved, released or deleted */
    bool is_released;    /* a final state whose program has exited cleanly */
    bool was_tried;      /* by a launch whose policy may set it aside */
    bool may_be_removed; /* an operator has asked for that */
};

struct job_model {
    size_t index;
    struct job job;
    struct launch **launches;
    size_t launch_count;
    struct saved **saved; /* in the order of their commits */
    size_t saved_count;
    struct ledger ledger;
    uint64_t newest_joined; /* attempt */
    bool is_lost;           /* as the last restore has said */
    bool awaits_rebuild;

    /* Operators' requests that may yet take effect. */
    unsigned purges, rollbacks;
};

void history_begin(void);
struct job_model *job_model_at(size_t index);
struct job_model *job_model_of(const struct job *job);
/* These return NULL if there is none. */
struct launch *job_model_last_launch(const struct job_model *job_model);
struct saved *job_model_find(const struct job_model *job_model, struct checkpoint_ref ref);

/* The catalog has made this swap, or refused it. */
void history_see_swap(const struct daemon *daemon, const struct query *swap, bool in_doubt);
void history_see_catalog_lost(void);
/* A daemon is about to remove it. */
void history_see_removal(const struct disk *disk, const struct directory *directory);
/* Call after a fault has destroyed anything. */
void history_see_damage(void);
