/* A catalog in SQLite, in a file of the state directory. */
#pragma once

#include <uv.h>

#include "daemon/catalog/catalog.h"

struct catalog *catalog_open_embedded(uv_loop_t *loop, const char *state_dir, struct error *error);
