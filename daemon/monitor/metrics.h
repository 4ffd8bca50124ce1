/* A node's stats as text, for Prometheus and for a health check. Anyone may get to read it. */
#pragma once

#include <stdio.h>

#include "daemon/config/config.h"
#include "daemon/core/core.h"

struct observed {
    const struct core *core;
    enum labels labels;
    bool reload_failed;
};

/* In Prometheus's text format, version 0.0.4. */
void metrics_print(const struct observed *observed, FILE *out);
/* Prints one line, which names nothing, and returns whether the node is healthy. */
bool metrics_print_health(const struct observed *observed, FILE *out);
