/* Which node gets the next copy of a part. */
#pragma once

#include "daemon/core/cluster/roster.h"

/*
 * Returns a node that takes copies and is neither one of `holders` nor of `refusers`, or 0. It is
 * in a failure domain that no holder is in, if there is such a node.
 *
 * The choice is the `turn`th such node on the ring after `origin`. So if each node gives its parts
 * consecutive turns, all nodes get equally many.
 */
uint64_t placement_choose(const struct core *core, uint64_t origin, uint64_t turn,
                          const struct nodes *holders, const struct nodes *refusers);
