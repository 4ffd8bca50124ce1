/* The nodes that hold any of some checkpoints. All zeros is none. */
#pragma once

#include "daemon/model/message.h"

struct holders {
    struct holder {
        uint64_t node;
        size_t checkpoints;
    } * items; /* by id */
    size_t count;
};

void holders_add(struct holders *holders, const Pb__CommitRecord *commit);
/* Of one that was added, and has the same holdings as then. */
void holders_remove(struct holders *holders, const Pb__CommitRecord *commit);
void holders_clear(struct holders *holders);
