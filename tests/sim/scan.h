/* The tasks that only find out what a disk holds. */
#pragma once

#include "tests/sim/disk.h"

void scan_perform(const struct disk *disk, struct task *task);
