/* A worker's rank, from its arguments or from the environment that its launcher has set. */
#pragma once

#include <stdint.h>

#include "common/error.h"

struct launch_info {
    int64_t rank, world_size;
    char launch_id[LIMIT_TOKEN_BYTES + 1];  /* empty if the launcher gives none */
    char allocation[LIMIT_TOKEN_BYTES + 1]; /* Slurm's job in a step of srun, or empty */
};

/* `rank` and `world_size` may each be EPOCHD_UNSET. */
bool launcher_find_rank(int64_t rank, int64_t world_size, struct launch_info *launch,
                        struct error *error);

/* Whether this process is a task of srun, or has been started by one. */
bool launcher_is_in_srun_step(void);
/* What Slurm, PBS or LSF calls this job, or "". */
const char *launcher_scheduler_job(void);
