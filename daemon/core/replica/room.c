#include "daemon/core/replica/room.h"

#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/durability.h"
#include "daemon/core/cluster/job_txn.h"
#include "daemon/core/replica/account.h"
#include "daemon/core/replica/final_states.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/copies.h"
#include "daemon/model/disk_limits.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/retention.h"
#include "daemon/model/task.h"
#include "proto/protocol.h"

struct clearing {
    struct job job;
    struct room room;
    size_t count;
    bool progressed;
    completion *done;
    void *owner;
};

bool room_check(struct core *core, uint32_t uid, struct room room, struct error *error)
{
    struct disk_limits limits = accounts_disk_limits(core);
    struct account *account = account_open(core, uid);
    bool fits =
        disk_limits_check_quota(&limits, uid, account->stored_bytes, room.quota_bytes, error) &&
        disk_limits_check_reserve(&limits, core->disk, room.disk_bytes, error);
    account_unref(account);
    return fits;
}

static void finish(struct core *core, void *owner, const struct error *error)
{
    (void)error;
    scoped_memory struct clearing *clearing = owner;
    if (clearing->done)
        clearing->done(core, clearing->owner, &(struct error){0});
}

static bool describe(struct core *core, void *owner, struct change *change)
{
    struct clearing *clearing = owner;
    const struct ledger *ledger = change->ledger;
    clearing->count = 0;
    /* After a rebuild, what counts as damaged may be on a node that has yet to come back. */
    for (size_t i = 0; i < ledger->record->n_series && !ledger->record->rebuilt; i++) {
        const Pb__Series *series = ledger->record->series[i];
        const Pb__CommitRecord *newest = ledger_newest_good(ledger, series->name);
        if (!newest)
            continue;
        SCOPED(commit_list_clear)
        struct commit_list all = commit_is_in(newest, BACKUP_SERIES)
                                     ? ledger_stage(ledger, BACKUP_SERIES, newest->stage)
                                     : ledger_series(ledger, series->name);
        SCOPED(commit_list_clear)
        struct commit_list surplus = retention_surplus(&all, series->policy);
        durability_spare(core, &all, &surplus);
        for (size_t j = 0; j < surplus.count && change_has_room(change); j++) {
            if (commit_holding(surplus.commits[j], core->settings.node)) {
                change_prune(change, surplus.commits[j]);
                clearing->count++;
            }
        }
    }
    return clearing->count > 0;
}

static void measured_again(struct core *core, struct task *task)
{
    accounts_update(core, task);
    finish(core, task->owner, NULL);
}

static void removed(struct core *core, void *clearing, const struct error *error)
{
    (void)error;
    accounts_measure(core, WALK_NOTHING, measured_again, clearing);
}

static void pruned(struct core *core, void *owner, const struct ledger *ledger,
                   const struct error *error)
{
    struct clearing *clearing = owner;
    if (!ledger || clearing->count == 0) {
        finish(core, clearing, error);
        return;
    }
    emit_log(core, LOG_WARNING, &clearing->job,
             "pruned %zu damaged, rejected or surplus checkpoints: a save needs the room",
             clearing->count);
    local_job_reconcile(core, &clearing->job);
    local_job_await(core, &clearing->job, &clearing->progressed, removed, clearing);
}

static void measured(struct core *core, struct task *task)
{
    static const struct job_txn job_txn = {describe, pruned};
    struct clearing *clearing = task->owner;
    accounts_update(core, task);
    if (task->error.code || room_check(core, clearing->job.uid, clearing->room, &(struct error){0}))
        finish(core, clearing, NULL);
    else
        job_txn_run(core, &clearing->job, &job_txn, clearing);
}

static void final_states_gone(struct core *core, void *clearing, const struct error *error)
{
    (void)error;
    accounts_measure(core, WALK_NOTHING, measured, clearing);
}

void room_make(struct core *core, const struct job *job, struct room room, completion *done,
               void *owner)
{
    struct clearing clearing = {.job = *job, .room = room, .done = done, .owner = owner};
    final_states_evict(core, job, room, final_states_gone, memory_copy(&clearing, sizeof clearing));
}

void room_make_all(struct core *core, const struct job *job, completion *done, void *owner)
{
    room_make(core, job, (struct room){UINT64_MAX, UINT64_MAX}, done, owner);
}
