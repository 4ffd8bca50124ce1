/* Performs the core's tasks on simulated disks, as daemon/store does on real ones. */
#pragma once

#include "tests/sim/host.h"

void store_submit(struct daemon *daemon, struct task *task);
/* The daemon has ended, perhaps in the middle of some tasks. */
void store_abandon(struct daemon *daemon);
