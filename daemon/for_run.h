/*
 * What `epochctl run` has epochd do on an archive, since it has no code for that itself. Each
 * action is one brief process: see client/cli/run/helper.h.
 */
#pragma once

#include "common/error.h"
#include "daemon/config/config.h"

/* `note` is the name of one, or NULL. Blocks. */
bool for_run_perform(const struct config *config, const char *action, const char *note,
                     struct error *error);
