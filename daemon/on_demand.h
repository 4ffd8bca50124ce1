/* The daemon that a client starts when it finds none: see client/lib/connection/own_daemon.c. */
#pragma once

#include "common/error.h"
#include "daemon/config/config.h"

/*
 * Call before any thread starts. The calling process exits, and so does its successor if another
 * daemon turns out to serve the socket. So this returns only in the one that is to serve.
 */
bool on_demand_detach(const struct config *config, struct error *error);
/* The client reads our standard error to its end. From here on, that is a log file. */
void on_demand_tell_ready(void);

/*
 * For a daemon that its user has started. If that is the one that clients find, and not what would
 * start on demand, it leaves a link that keeps them from starting one in its place.
 */
void on_demand_note_operators(const struct config *config);
