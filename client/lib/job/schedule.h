/* What a policy says about when to save. */
#pragma once

#include "client/lib/job/step_count.h"

/* An epoch of EPOCHD_UNSET stands for no position. */
struct schedule {
    epochd_position last_checked, last_saved;
    struct step_count count; /* of the positions asked about, which all ranks have alike */
    int64_t last_save_end_ns, stall_ns;
};

void schedule_init(struct schedule *schedule);
/* Training may go on from anywhere. */
void schedule_reset_position(struct schedule *schedule);
/* A save has just ended. */
void schedule_record_stall(struct schedule *schedule, int64_t began_ns);

/* Whether a save is due at a new position. That depends on positions alone, so ranks agree. */
bool schedule_advance(struct schedule *schedule, const pb_Policy *policy, epochd_position position);
/* By this rank's clock. */
bool schedule_timer_is_due(const struct schedule *schedule, const pb_Policy *policy,
                           bool disk_is_idle);
