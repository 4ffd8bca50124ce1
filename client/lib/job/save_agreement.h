/* A rank's side of agreeing on a save. Call these with the job entered. */
#pragma once

#include "client/lib/job/series.h"

/* Takes any notice, and ignores those that are not about ballots. */
void voter_hear(epochd_job *job, const pb_Reply *notice);
/* Notices signals and timers, and sends or repeats a proposal. */
void voter_tend(epochd_job *job);
void voter_proposal(epochd_job *job, struct series *series, pb_Proposal_Kind kind);

/* Waits if a ballot might save_point the series' next turn, and takes that. Only an interruption
 * fails. */
bool voter_take_turn(epochd_job *job, struct series *series, bool *cued, struct error *error);
bool voter_has_reached_stop(const struct series *series);
