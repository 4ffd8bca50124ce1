/* Lock files, which the kernel releases however the daemon ends. */
#pragma once

#include "common/error.h"

/*
 * Returns a descriptor that holds the lock until it is closed, or -1. For the error, `what` is the
 * thing that the lock guards, and `flag` chooses another such thing.
 */
int lock_take(const char *path, const char *what, const char *flag, struct error *error);
