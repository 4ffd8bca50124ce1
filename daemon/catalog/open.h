/* Choosing a catalog by the settings. */
#pragma once

#include "daemon/catalog/catalog.h"
#include "daemon/config/config.h"
#include "daemon/net/connector.h"

/* The one that config->catalog names. The config must outlive it. */
struct catalog *catalog_open(uv_loop_t *loop, const struct config *config,
                             struct connector *connector, struct error *error);
/* Also if the setting names this very node, so that all nodes can share one file of settings. */
bool catalog_is_embedded(const struct config *config);
