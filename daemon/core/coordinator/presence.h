/* Ranks that fall silent, leave or die, and nodes that go out of reach. */
#pragma once

#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"

void presence_set(struct core *core, struct attempt *attempt, const Pb__Presence *presence);
/* Has the nodes refuse saves while a rank is overdue, and no longer. */
void presence_publish_absence(struct core *core, struct attempt *attempt);
void presence_lose_node(struct core *core, struct attempt *attempt, uint64_t node,
                        int64_t since_ms);
