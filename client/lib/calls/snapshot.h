/* A save of tensors: into a slot of shared memory if the daemon has one to give, or else files. */
#pragma once

#include "client/lib/calls/save.h"

struct snapshot {
    struct save save;
    struct image main, shard;
    uint8_t *memory;   /* that the images are copied to */
    void *state;       /* a copy of the program's, with overlap */
    struct cuda *cuda; /* NULL unless some of them may be on a GPU */
};

/* Needs no lock. A failure becomes the save's trouble. */
void snapshot_copy(struct snapshot *snapshot, unsigned threads);
void snapshot_free(struct snapshot *snapshot);
