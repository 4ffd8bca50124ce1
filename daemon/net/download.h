/* Fetching a part from its holder into this node's store. */
#pragma once

#include <stdatomic.h>

#include "common/error.h"
#include "daemon/net/holder.h"
#include "daemon/store/store.h"

/*
 * Blocks. As part_receive(), which leaves nothing of a copy that has failed. `under_way` starts at
 * 0, and is the same for all calls.
 */
bool download_part(const struct store *store, struct holder *holder, atomic_uint *under_way,
                   struct error *error);
