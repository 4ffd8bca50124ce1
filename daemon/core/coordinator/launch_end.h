/* Why a launch ended: the first thing that went wrong, and not what then followed from it. */
#pragma once

#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"

/* Call it when a rank has gone, or another launch takes over. */
void launch_end_note_faults(struct attempt *attempt);
void launch_end_note(struct attempt *attempt, const char *cause);
/* Once, in the background, and only if the launch cannot go on under another attempt. */
void launch_end_record(struct core *core, struct attempt *attempt);
