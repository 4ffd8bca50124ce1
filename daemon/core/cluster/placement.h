/* Which node gets the next copy of a part. */
#pragma once

#include "daemon/base/nodes.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"

/*
 * Returns a node that takes copies and is neither one of `holders` nor of `refusers`, or 0. If
 * there is such a node, it is not volatile, next it is not slow, and next it is in a failure domain
 * that no holder is in.
 *
 * The choice is the `turn`th such node on the ring after `origin`. So if each node gives its parts
 * consecutive turns, all nodes get equally many.
 */
uint64_t placement_choose(const struct core *core, uint64_t origin, uint64_t turn,
                          const struct nodes *holders, const struct nodes *refusers);

/*
 * The turn of the `index`th of the parts that this node deals out, which have `bytes` in all. From
 * save to save it leads to the same node, whose last copy then spares sending what is unchanged.
 */
uint64_t placement_turn(const struct job *job, size_t index, uint64_t bytes);

/*
 * The choice from this node, or 0 if another copy would not help. A part should have `wanted`
 * durable copies, and failing that as many of any kind.
 */
uint64_t placement_next(const struct core *core, uint64_t turn, uint32_t wanted,
                        const struct nodes *holders, const struct nodes *refusers);
