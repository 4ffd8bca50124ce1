/* Decides when a staged snapshot is committed, and when the next one replaces it. */
#pragma once

#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/coordinator/save.h"
#include "daemon/core/state/state.h"

void staging_advance(struct core *core, struct attempt *attempt);
/* Of any save, since its series' next flush counts from it. */
void staging_note_commit(const struct core *core, struct attempt *attempt, const struct save *save);
/* The backup's newest, or else any, or NULL. It may be on its way to the disk. */
const struct save *staging_find(const struct attempt *attempt);
