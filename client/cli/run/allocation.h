/* The processes that run `epochctl run` together, and which of them this is. */
#pragma once

#include "client/cli/invocation/invocation.h"

struct allocation {
    uint32_t rank, size; /* rank 0 is the head */
    bool is_first_on_node;
    char node[LIMIT_NAME_BYTES + 1];
    char id[LIMIT_STATE_DIR_BYTES + 1]; /* the same for all of them */
};

/* From the options, or else from Slurm's variables. With neither, this process is alone. */
bool allocation_read(struct allocation *allocation, const struct run_options *options,
                     struct error *error);
/* Whether this is the batch script of a Slurm job with several nodes, and so runs on one only. */
bool allocation_needs_srun(const struct run_options *options);
