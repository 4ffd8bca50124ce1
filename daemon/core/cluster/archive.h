/* Keeps each series' newest checkpoints, and its treasures, in the archive. */
#pragma once

#include "daemon/core/ledger.h"
#include "daemon/core/node/shelf.h"

void archive_review(struct core *core, struct shelf *shelf, const struct ledger *ledger);
