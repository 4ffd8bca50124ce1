/* Which node looks after a job as a whole. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/model/excerpt.h"
#include "daemon/model/ledger.h"

/* Its last coordinator, or else the first of its holders that is up, or else this node. */
uint64_t maintainer_of(struct core *core, const struct ledger *ledger);
/* The same, but this node too if all those that the excerpt names are down. */
uint64_t maintainer_by_excerpt(struct core *core, const struct excerpt *excerpt);
