/* One launch of the command on this node. */
#pragma once

#include "client/cli/run/events.h"

/* Blocks until the command and its workers have ended. How they did is then in the news. */
void launch_run(struct run *run, uint32_t restarts);
