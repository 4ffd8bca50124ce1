/* Checkpoints whose directory has gone from the archive. */
#pragma once

#include "daemon/core/node/shelf.h"

/* The survey is of the archive, and was made after the mark. */
void archive_loss_review(struct core *core, struct shelf *shelf, const Pb__Mark *mark,
                         const struct survey *survey);
