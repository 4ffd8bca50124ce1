/* The daemon's life: opens its parts, runs the loop, and closes them. */
#pragma once

#include "common/error.h"
#include "daemon/config/config.h"

/*
 * Returns once SIGTERM or SIGINT has stopped the daemon, or if it cannot start. SIGHUP loads the
 * config again, with the same flags.
 */
bool runtime_run(struct config *config, const struct config_flags *flags, struct error *error);
