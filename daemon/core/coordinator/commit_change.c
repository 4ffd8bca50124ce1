#include "daemon/core/coordinator/commit_change.h"

#include <sys/param.h>

#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/durability.h"
#include "daemon/core/coordinator/launch_work.h"
#include "daemon/model/history.h"
#include "daemon/model/ledger.h"
#include "daemon/model/retention.h"
#include "proto/protocol.h"

/* A job that has no backup resumes from another series. */
static bool is_resumed_from(const Pb__JobRecord *record, const struct save *save)
{
    return commit_is_in(&save->commit, BACKUP_SERIES) ||
           !record_series(record, BACKUP_SERIES)->last_id;
}

static Pb__Milestone milestone_of(const struct core *core, const struct save *save)
{
    /* Never after its own time, by which a later launch names what it has resumed from. */
    int64_t taken_ms = MIN(core_to_unix_ms(core, save->begun_ms), save->checkpoint.created_ms);
    return (Pb__Milestone)MESSAGE(milestone, .at_ms = taken_ms, .steps = save->checkpoint.steps);
}

static void record_work(const struct core *core, struct attempt *attempt, const struct save *save,
                        struct change *change)
{
    struct change_to_history *room = &change->history;
    Pb__PastLaunch *launch = history_change_launch(change, change->record.launch);
    if (!launch)
        return;
    room->work = launch_work_describe(&attempt->work);
    room->saved = milestone_of(core, save);
    if (is_resumed_from(&change->record, save))
        room->work.saved = &room->saved;
    launch->work = &room->work;
}

void commit_change_note_done(const struct core *core, struct attempt *attempt,
                             const struct save *save)
{
    attempt->work.committed_ms = core->now.steady_ms;
    if (is_resumed_from(attempt->ledger.record, save))
        attempt->work.saved = milestone_of(core, save);
}

void commit_change_describe(struct core *core, struct attempt *attempt, struct save *save,
                            struct change *change)
{
    history_add_commit(change, &save->checkpoint, core->now.unix_ms);
    record_work(core, attempt, save, change);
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
