/* Brings what this node, or the archive, has of a job in line with a mark. */
#pragma once

#include "daemon/core/state.h"

struct tidy_result {
    const struct error *error;
    const Pb__Mark *mark;
    const struct survey
        *survey; /* without parts, from before any removal; whole unless it failed */
};

typedef void tidy_done(struct core *core, void *owner, const struct tidy_result *result);

/* Takes over the mark. Only one may run for a job and a place at a time. */
void tidy_begin(struct core *core, const struct job *job, Pb__Mark *mark, bool in_archive,
                bool *moved, tidy_done *done, void *owner);

bool tidy_may_yet_commit(const Pb__JobRecord *record, struct checkpoint_ref ref);
