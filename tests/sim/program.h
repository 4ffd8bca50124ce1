/* What a worker does: join, restore, train and save, perhaps delete the backup, and leave. */
#pragma once

#include "tests/sim/worker.h"

void program_begin(struct worker *worker);
