/* What a policy says about when to save. */
#pragma once

#include "client/lib/job/step_count.h"

/* An epoch of EPOCHD_UNSET stands for no position. */
struct cadence {
    epochd_position asked, saved;
    struct step_count count; /* of the positions asked about, which all ranks have alike */
    int64_t rested_since_ns, stall_ns;
};

void cadence_init(struct cadence *cadence);
/* Training may go on from anywhere. */
void cadence_forget_place(struct cadence *cadence);
/* A save has just ended. */
void cadence_note_stall(struct cadence *cadence, int64_t began_ns);

/* Moves on to a new position. The answer depends on the positions alone, and so needs no ballot. */
bool cadence_advance(struct cadence *cadence, const pb_Policy *policy, epochd_position position);
/* By this rank's clock. */
bool cadence_is_time(const struct cadence *cadence, const pb_Policy *policy, bool disk_is_idle);
