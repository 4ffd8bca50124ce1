/* Which checkpoint an import means by its path. */
#pragma once

#include "client/cli/command_table.h"

/* Gives an entry of entry.h that has a position, and says on stderr what it has passed over. */
json_t *source_find(const struct invocation *invocation, struct error *error);
