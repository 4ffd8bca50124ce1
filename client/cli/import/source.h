/* Which checkpoint an import means by its path. */
#pragma once

#include "client/cli/invocation/invocation.h"

/* A new candidate that has a position, or NULL. It says on standard error what it has skipped. */
json_t *import_source_find(const struct invocation *invocation, struct error *error);
