#include "daemon/core/coordinator/commit_change.h"

#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/durability.h"
#include "daemon/model/history.h"
#include "daemon/model/ledger.h"
#include "daemon/model/retention.h"
#include "proto/protocol.h"

void commit_change_describe(struct core *core, struct attempt *attempt, struct save *save,
                            struct change *change)
{
    history_add_commit(change, &save->checkpoint, core->now.unix_ms);
    Pb__Series *series = change_series(change, save->checkpoint.series);
    save->commit.previous = series->last_id;
    series->last_id = save->checkpoint.id;
    series->tries = 0;
    if (save->chief->policy)
        series->policy = save->chief->policy;
    change_make_final(change);
    change_put(change, &save->commit);
    change->record.last_id = save->checkpoint.id;
    /* An import into another series says nothing about the training. */
    bool is_backup = commit_is_in(&save->commit, BACKUP_SERIES);
    if (!attempt->join->importing || is_backup) {
        /* The next launch joins with the first stage's. */
        change->record.fingerprint = save->commit.stage ? "" : save->checkpoint.fingerprint;
        change->record.finished = false;
    }

    if (!retention_may_prune(save->chief->policy))
        return;
    SCOPED(commit_list_clear)
    struct commit_list all = is_backup
                                 ? ledger_stage(&attempt->ledger, BACKUP_SERIES, save->commit.stage)
                                 : ledger_series(&attempt->ledger, series->name);
    array_append(all.commits, all.count, &save->commit);
    SCOPED(commit_list_clear) struct commit_list old = retention_prune(&all, save->chief->policy);
    durability_spare(core, &all, &old);
    for (size_t i = 0; i < old.count && change_has_room(change); i++)
        change_prune(change, old.commits[i]);
}
