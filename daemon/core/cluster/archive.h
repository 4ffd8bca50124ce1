/* Keeps a job's newest checkpoints in the archive, one at a time and in the background. */
#pragma once

#include "daemon/core/ledger.h"
#include "daemon/core/node/shelf.h"

void archive_review(struct core *core, struct shelf *shelf, const struct ledger *ledger);
