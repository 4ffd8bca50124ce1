/* Counts steps across epochs, whether a program's steps start again with each epoch or run on. */
#pragma once

#include "client/lib/base/position.h"

/* All zeros is a count that has seen no step. */
struct step_count {
    uint64_t steps; /* finished */
    epochd_position last;
    bool is_resumed; /* `last` is a checkpoint's, and training may go on from before it */
};

void step_count_resume(struct step_count *count, const pb_Position *saved, uint64_t steps);
/* A program need not report every position. Returns the count as it was just before. */
uint64_t step_count_advance(struct step_count *count, epochd_position position);
