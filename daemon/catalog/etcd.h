/* A catalog in etcd. */
#pragma once

#include <uv.h>

#include "daemon/catalog/catalog.h"
#include "daemon/config/config.h"

struct catalog *catalog_open_etcd(uv_loop_t *loop, const struct config *config,
                                  struct error *error);
