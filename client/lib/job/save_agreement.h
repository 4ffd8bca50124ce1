/* A rank's side of agreeing on a save point. Call these with the job locked. None blocks. */
#pragma once

#include "client/lib/job/job.h"

/* Takes any notice, and ignores all but polls, decisions and proposals. */
void save_agreement_handle_notice(epochd_job *job, const pb_Reply *notice);

/* Records that this rank wants a save or a stop. */
void save_agreement_request(epochd_job *job, struct series *series, pb_Proposal_Kind kind);
/* The same if a stop signal has come, or, with `timed`, if the series' timer is due. */
void save_agreement_propose_if_triggered(epochd_job *job, struct series *series, bool timed);
/* Sends what is proposed, unless it has just been sent. */
void save_agreement_send_proposal(epochd_job *job);
/* Both of those, for all series. */
void save_agreement_tick(epochd_job *job);

/* Whether a decision to come might name the series' next check, which must then wait for it. */
bool save_agreement_must_wait(const epochd_job *job, const struct series *series);
/* Ends that wait, with a warning. */
void save_agreement_give_up(epochd_job *job, const char *why);
/* Counts a check, and returns whether the ranks have agreed to save at it. */
bool save_agreement_count_check(struct series *series);
bool save_agreement_has_reached_stop(const struct series *series);
