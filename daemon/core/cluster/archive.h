/* Keeps each series' newest checkpoints, and its treasures, in the archive. */
#pragma once

#include "daemon/core/ledger.h"
#include "daemon/core/node/shelf.h"

void archive_review(struct core *core, struct shelf *shelf, const struct ledger *ledger);
/* For the other nodes: true once after an outage here, which may have failed the keeper's pass. */
bool archive_needs_keeper(const struct core *core, struct shelf *shelf,
                          const struct ledger *ledger);
