/* Users, and what they have on a node. docs/epochctl.md lists these fields, which are public. */
#pragma once

#include <jansson.h>

#include "client/lib/base/wire.h"

/* Sets "uid" and "user". It may block, to look up the name. */
void user_json_set_owner(json_t *object, uint32_t uid);
/* A new reference. The row is about a user, or about one of that user's jobs. */
/* Of the rows of several nodes: one for each user, with one for each job. Quotas are left out. */
json_t *user_json_add_up(const json_t *users);
json_t *user_json_from_usage(const pb_UsageRow *row);
