#include "daemon/core/cluster/durability.h"

#include "daemon/base/nodes.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/cluster/summary.h"
#include "daemon/core/state/state.h"
#include "daemon/model/ledger.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"

#define ONLY_IN_MEMORY                                                                             \
    "the state directory is in memory (tmpfs or ramfs), so this job's checkpoints go with a "      \
    "reboot or an unmount; give epochd a state-dir on a disk"

size_t durability_count(const struct core *core, const struct nodes *nodes)
{
    size_t count = 0;
    for (size_t i = 0; i < nodes->count; i++)
        count += !peer_is_volatile(core, nodes->items[i]);
    return count;
}

size_t durability_count_eligible(const struct core *core)
{
    size_t count = 0;
    for (size_t i = 0; i < core->membership->count; i++) {
        const struct peer *peer = core->membership->ring[i];
        count += peer_takes_copies(peer) && !peer->record->is_volatile;
    }
    return count;
}

static bool has_volatile_nodes(const struct membership *membership)
{
    for (size_t i = 0; i < membership->count; i++)
        if (membership->ring[i]->record->is_volatile &&
            membership->ring[i]->record->mode != PB__NODE_MODE__GONE)
            return true;
    return false;
}

void durability_spare(const struct core *core, const struct commit_list *series,
                      struct commit_list *pruned)
{
    if (pruned->count == 0 || !has_volatile_nodes(core->membership))
        return;
    const Pb__CommitRecord *safest = NULL;
    uint32_t most = 0;
    for (size_t i = series->count; i-- > 0;) {
        const Pb__CommitRecord *commit = series->commits[i];
        uint32_t copies =
            commit->condition == PB__CONDITION__GOOD ? summary_durable_copies(core, commit) : 0;
        if (copies > most) {
            safest = commit;
            most = copies;
        }
        if (most >= commit->copies)
            break;
    }
    size_t count = 0;
    for (size_t i = 0; i < pruned->count; i++)
        if (pruned->commits[i] != safest)
            pruned->commits[count++] = pruned->commits[i];
    pruned->count = count;
}

const char *durability_notice(const struct core *core, uint32_t copies, bool has_saved)
{
    size_t durable = durability_count_eligible(core);
    bool has_durable_archive = archive_is_ready(core) && !archive_is_in_memory(core);
    if (durable == 0 && has_volatile_nodes(core->membership)) {
        if (has_durable_archive)
            return "the state directory is in memory (tmpfs or ramfs), so a checkpoint outlives a "
                   "reboot only once it is in the archive";
        return has_saved ? ONLY_IN_MEMORY
                         : ONLY_IN_MEMORY ". This job starts afresh: whatever it saved before the "
                                          "last reboot or unmount is gone";
    }
    if (durable < copies && durable < peers_count_eligible(core))
        return "too few nodes have their state directory on a disk, so some copies of this job's "
               "checkpoints are in memory (tmpfs or ramfs), and go with a reboot";
    return archive_is_in_memory(core) ? "the archive is in memory (tmpfs or ramfs), so it "
                                        "does not count as a safe copy"
                                      : NULL;
}

bool durability_is_short(const struct core *core, const Pb__CommitRecord *commit)
{
    if (!has_volatile_nodes(core->membership))
        return false;
    uint32_t durable = summary_durable_copies(core, commit);
    return durable < commit->copies && durable < summary_extant_copies(core, commit);
}
