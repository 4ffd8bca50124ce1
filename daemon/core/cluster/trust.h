/* Whether the catalog can be believed, and if not, what is awaited. */
#pragma once

#include "common/error.h"
#include "daemon/core/state/state.h"

enum trust {
    TRUST_GIVEN = PB__TRUST__GIVEN,
    TRUST_PENDING = PB__TRUST__PENDING, /* it should come by itself, and soon */
    TRUST_BLOCKED = PB__TRUST__BLOCKED, /* once a node is back, or a failure has passed */
    TRUST_REFUSED = PB__TRUST__REFUSED, /* until an operator acts */
};

/* Whether jobs may be started, listed and pruned. */
enum trust trust_check(const struct core *core, struct error *error);
/* Whether it falls to this node to begin a rebuild now, and that is safe. */
bool trust_allows_rebuild(struct core *core);
