/* Reads a part into the page cache while its job is down, so that a restart finds it there. */
#pragma once

#include "daemon/core/state/state.h"

/* Does nothing for one that is resident, or that this node does not have. */
void preload_part(struct core *core, const struct job *job, struct checkpoint_ref ref,
                  uint32_t part);
