/* The change to a job that commits a save, and drops what its series then no longer wants. */
#pragma once

#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/coordinator/save.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"

void commit_change_describe(struct core *core, struct attempt *attempt, struct save *save,
                            struct change *change);
/* Once that change is made. */
void commit_change_note_done(const struct core *core, struct attempt *attempt,
                             const struct save *save);
