/*
 * Keeps core->membership up to date with the catalog, and this node's record in it.
 *
 * It lists the membership; makes the swap that registration.c asks for, if any, and lists again;
 * and otherwise watches for the next change. After a failure it tries again a tick later.
 */
#pragma once

#include "daemon/core/state/state.h"

void membership_sync_begin(struct core *core);
/* Takes the next step, unless one is under way. */
void membership_sync_advance(struct core *core);
