/* Nodes, as new references. docs/epochctl.md lists these fields, which are public. */
#pragma once

#include <jansson.h>

#include "client/lib/base/wire.h"

json_t *node_json_from_welcome(const pb_Welcome *welcome);
json_t *node_json_from_status(const pb_Welcome *welcome, const pb_Status *status);
json_t *node_json_from_row(const pb_NodeRow *row);
