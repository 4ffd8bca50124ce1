/* Why and when a launch ended: the first thing that went wrong, and not what followed from it. */
#pragma once

#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"

/* Call it when a rank has gone, or another launch takes over. */
void launch_end_note_faults(struct attempt *attempt);
/* The rank's program has met an error or was interrupted, and is about to go. */
void launch_end_note_error(const struct core *core, struct attempt *attempt,
                           const Pb__Presence *presence);
void launch_end_note_stop(const struct core *core, struct attempt *attempt);
void launch_end_note_no_start(const struct core *core, struct attempt *attempt, const char *why);
/* Once, in the background, and only if the launch cannot go on under another attempt. */
void launch_end_record(struct core *core, struct attempt *attempt);

/* Adds what is not recorded yet of that attempt's end. The answer borrows it until the next step.
 */
void launch_end_tell(const struct core *core, const struct job *job, uint64_t attempt,
                     Pb__YieldAnswer *answer);

/* Whether any is on its way to the catalog. */
bool launch_ends_are_under_way(const struct core *core);
/* Records those that the catalog was away for. */
void launch_ends_tick(struct core *core);
void launch_ends_free(struct core *core);
