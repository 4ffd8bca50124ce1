/* A checkpoint whose files the daemon keeps for a worker or a reader, until it is closed. */
#pragma once

#include <stdatomic.h>

#include "client/lib/job/job.h"
#include "client/lib/tensors/resident.h"

/* A rank's shard, or the chief's files. It belongs to its checkpoint. */
struct part {
    struct part *next;
    uint32_t number; /* as in OpenResident */
    bool empty;
    struct resident *resident; /* or NULL */
    atomic_bool is_file_verified;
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
bool checkpoint_find_shard(epochd_checkpoint *checkpoint, int64_t rank, struct part **shard,
                           struct error *error);
struct part *checkpoint_chief_part(const epochd_checkpoint *checkpoint);
/* Not while locked. Before anything is read at the part's path: it may have been resident. */
bool checkpoint_verify_file(epochd_checkpoint *checkpoint, struct part *part, struct error *error);
