/*
 * A store on tmpfs or ramfs is volatile. A copy there outlives a crash of a worker or the daemon,
 * and serves a restore, but it never stands in for a copy on a disk.
 */
#pragma once

#include "daemon/base/nodes.h"
#include "daemon/core/state/state.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

size_t durability_count(const struct core *core, const struct nodes *nodes);
/* Of the nodes that take copies. */
size_t durability_count_eligible(const struct core *core);

/* Takes out of `pruned` the series' newest good checkpoint among those with most durable copies. */
void durability_spare(const struct core *core, const struct commit_list *series,
                      struct commit_list *pruned);

/* What to tell a job that starts, and wants that many copies, or NULL. */
const char *durability_notice(const struct core *core, uint32_t copies, bool has_saved);
/* Whether volatile copies make up for durable ones that the checkpoint should have. */
bool durability_is_short(const struct core *core, const Pb__CommitRecord *commit);
