/* Runs the core: turns what happens into its events, and performs its actions. */
#pragma once

#include "daemon/config.h"

/* Returns once SIGTERM or SIGINT has stopped the daemon, or if it cannot start. */
bool runtime_run(const struct config *config, struct error *error);
