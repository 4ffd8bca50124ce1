/* What this node knows of another, by its id. */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"

const char *peer_name(const struct core *core, uint64_t node);
/* A node that is not in the membership may just have joined it, and so counts as active. */
Pb__NodeMode peer_mode(const struct core *core, uint64_t node);
/* Replaced or forgotten. It holds nothing, and its name may be another's by now. */
bool peer_is_gone(const struct core *core, uint64_t node);
bool peer_is_down(const struct core *core, uint64_t node);
/* Whether it is gone, or has been down for so long that its copies should be made again. */
bool peer_is_lost(const struct core *core, uint64_t node);
/* Of the active nodes, the one that went down last, or NULL. */
const struct peer *peer_find_last_down(const struct core *core);
/*
 * The Unix time at which that node's daemon went, if that was after `since_ms` and this one can
 * tell. Otherwise 0. Of this node, it is the daemon before this one.
 */
int64_t peer_last_seen_ms(const struct core *core, uint64_t node, int64_t since_ms);
bool peer_is_volatile(const struct core *core, uint64_t node);
bool peer_takes_copies(const struct peer *peer);
size_t peers_count_eligible(const struct core *core);

bool peer_is_slow(const struct core *core, const struct peer *peer);
