/* The HTTP port with /metrics and /health. It asks for no key, and changes nothing. */
#pragma once

#include <uv.h>

#include "daemon/monitor/metrics.h"

struct monitor;

/* Reads `observed` only while the loop runs. */
struct monitor *monitor_open(uv_loop_t *loop, const char *address, const struct observed *observed,
                             struct error *error);
/* Accepts NULL. */
void monitor_close(struct monitor *monitor);
