/* One line for each event, to stderr, which under systemd is the journal. */
#pragma once

#include <syslog.h>

#include "proto/error.h"

/* Call before any thread starts. Priorities are syslog's. */
void log_set_up(int least_important);
PRINTF_LIKE(2) void log_write(int priority, const char *format, ...);
