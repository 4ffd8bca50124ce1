/* Fetching a part from its holder into this node's store. */
#pragma once

#include "common/error.h"
#include "daemon/net/holder.h"
#include "daemon/store/store.h"

/* Blocks. As part_receive(), which leaves nothing of a copy that has failed. */
bool download_part(const struct store *store, struct holder *holder, struct error *error);
