/* The embedded catalog of another daemon. */
#pragma once

#include "daemon/catalog/catalog.h"
#include "daemon/net/connector.h"

struct catalog *catalog_open_remote(uv_loop_t *loop, const char *address,
                                    struct connector *connector, int64_t timeout_ms);
