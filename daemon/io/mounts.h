/* What the machine's mounts say about a directory. These may block. */
#pragma once

#include "common/error.h"

/*
 * Fails if the path is at or below a mount point that fstab, a systemd unit or autofs lists, and
 * that is not mounted. The path need not exist. `what` names it in the error, as in "the archive".
 */
bool mounts_check(const char *path, const char *what, struct error *error);

/* Whether its files are only in memory, so that a reboot or an unmount ends them. */
bool mounts_is_volatile(int directory);
