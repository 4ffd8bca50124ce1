/* A node builds its index from the changes that it hears of, and must never make one up. */
#pragma once

#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "tests/sim/disk.h"

/* The job is now so in the catalog. */
void indexes_see_ledger(size_t job, const struct ledger *ledger);
/* A whole one, or changes. */
void indexes_write(struct disk *disk, size_t job, const Pb__JobIndex *index);
