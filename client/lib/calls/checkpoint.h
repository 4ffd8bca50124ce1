/* A checkpoint that the daemon holds for a worker or a reader. */
#pragma once

#include "client/lib/job/job.h"

struct shard {
    struct shard *next;
    int64_t rank;
    bool empty;
    void *state; /* once it has been asked for */
    size_t state_bytes;
    char path[];
};

/* From the client's last reply, with the client entered. `job` is NULL for a reader. */
bool checkpoint_make(struct client *client, epochd_job *job, epochd_checkpoint **result,
                     struct error *error);
bool checkpoint_check_shard_number(int64_t rank, struct error *error);
/* Has it verified the first time. `rank` may be EPOCHD_UNSET, for the worker's own. */
bool checkpoint_find_shard(epochd_checkpoint *checkpoint, int64_t rank, struct shard **shard,
                           struct error *error);
