/*
 * The launch through which an import saves, with a rank for each shard, all in this process. Call
 * these in their order here. commands/import.c has the sequence.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "client/cli/invocation/invocation.h"
#include "epochd.h"

struct import_rank {
    const char *job_name;
    epochd_join_options options;
    pthread_t thread; /* only while it joins, since a join waits for all ranks */
    epochd_job *job;
    epochd_backup *backup;
    struct error error;
};

/* It starts as zeroes, but for the first three, which it borrows. */
struct import_launch {
    const struct invocation *invocation;
    const json_t *candidate;
    int64_t world_size;

    struct import_rank *ranks;
    atomic_bool cancelled; /* a rank could not join */
    bool committing;       /* by then only one thread is left */
};

/* Blocks until all ranks have joined. */
bool import_launch_join(struct import_launch *launch, struct error *error);
/* Begins a save on each rank, at the candidate's position. */
bool import_launch_begin_save(struct import_launch *launch, struct error *error);
/* Where the chief's files go. The launch owns the path. */
const char *import_launch_directory(const struct import_launch *launch);
/* The same for a rank's shard, which this makes. NULL on failure. */
const char *import_launch_shard(const struct import_launch *launch, uint64_t rank,
                                struct error *error);
/* Blocks until the commit, prints the job's warnings, and gives the checkpoint's id. */
bool import_launch_commit(struct import_launch *launch, uint64_t *id, struct error *error);
/* At any point. A save that was not committed is dropped. */
void import_launch_close(struct import_launch *launch);
