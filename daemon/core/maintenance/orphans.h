/* Finds a maintainer for the jobs that are left in the archive alone, since no node knows of them.
 */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/model/ledger.h"

void orphans_tick(struct core *core);
/* Whether a checkpoint that belongs on the nodes is in the archive alone. */
bool orphans_exist(const struct core *core, const struct ledger *ledger);
