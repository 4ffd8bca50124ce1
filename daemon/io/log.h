/* One line for each event, to stderr. If that is the journal, it is sent with fields. */
#pragma once

#include <syslog.h>

#include "common/error.h"

struct subject;

/* Call before any thread starts. */
void log_set_up(void);
/* Priorities are syslog's. */
void log_set_level(int least_important);

PRINTF_LIKE(2) void log_write(int priority, const char *format, ...);
void log_about(int priority, const struct subject *subject, const char *text);
