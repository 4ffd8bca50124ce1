/* A checkpoint whose files the daemon keeps for a worker or a reader, until it is closed. */
#pragma once

#include "client/lib/job/job.h"

/* Belongs to its checkpoint. */
struct shard {
    struct shard *next;
    int64_t rank;
    bool empty;
    void *state; /* once it has been asked for */
    size_t state_bytes;
    char path[];
};

/*
 * From the client's last reply, with the client locked. `job` is NULL for a reader. The checkpoint
 * has a reference to the client until epochd_checkpoint_close().
 */
bool checkpoint_new(struct client *client, epochd_job *job, epochd_checkpoint **result,
                    struct error *error);
/* Locks its directory, so that its files also outlast a restart of the daemon. */
void checkpoint_hold_for_reader(epochd_checkpoint *checkpoint, const char *job_name);
bool checkpoint_check_shard_number(int64_t rank, struct error *error);
/*
 * Not while locked. The first time, it blocks while the daemon verifies the shard. `rank` may be
 * EPOCHD_UNSET, for the worker's own.
 */
bool checkpoint_find_shard(epochd_checkpoint *checkpoint, int64_t rank, struct shard **shard,
                           struct error *error);
