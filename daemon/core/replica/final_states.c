#include "daemon/core/replica/final_states.h"

#include <stdlib.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/job_txn.h"
#include "daemon/core/replica/account.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/core/state/wall_clock.h"
#include "daemon/model/change.h"
#include "daemon/model/copies.h"
#include "daemon/model/disk_limits.h"
#include "daemon/model/job_table.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/run.h"
#include "daemon/model/task.h"
#include "proto/protocol.h"

/* A job whose released final states take room on this node. */
struct released_job {
    struct list in_core, in_job;
    struct job job;
    int64_t exited_ms;
};

struct deletion {
    struct job job;
    int64_t exited_ms; /* a later run's states are not those that were meant */
    const char *cause;
    bool has_deleted, progressed;
    completion *ready; /* once they are off this node's disk; may be NULL */
    void *owner;
};

struct demand {
    struct job job;
    struct room room;
    completion *ready; /* may be NULL */
    void *owner;
};

static void forget(struct core *core, struct released_job *released)
{
    list_remove(&released->in_core);
    job_table_remove(&core->released_by_job, &released->job, &released->in_job);
    free(released);
}

static bool describe(struct core *core, void *owner, struct change *change)
{
    (void)core;
    struct deletion *deletion = owner;
    const Pb__CleanExit *exit = change->record.clean_exit;
    deletion->has_deleted =
        exit && exit->at_ms == deletion->exited_ms && run_delete_released_states(change);
    return deletion->has_deleted;
}

static void removed(struct core *core, void *owner, const struct error *reconcile_error)
{
    struct deletion *deletion = owner;
    if (deletion->ready)
        deletion->ready(core, deletion->owner, reconcile_error);
    free(deletion);
}

static void deleted(struct core *core, void *owner, const struct ledger *ledger,
                    const struct error *error)
{
    struct deletion *deletion = owner;
    if (!ledger || !deletion->has_deleted) {
        removed(core, deletion, error);
        return;
    }
    emit_log(core, LOG_INFO, &deletion->job, "deleted the final state of its last run: %s",
             deletion->cause);
    local_job_reconcile(core, &deletion->job);
    local_job_await(core, &deletion->job, &deletion->progressed, removed, deletion);
}

static void begin_deletion(struct core *core, const struct deletion *deletion)
{
    static const struct job_txn job_txn = {describe, deleted};
    job_txn_run(core, &deletion->job, &job_txn, memory_copy(deletion, sizeof *deletion));
}

static bool stores_any(const struct core *core, const struct ledger *ledger)
{
    SCOPED(commit_list_clear) struct commit_list finals = ledger_series(ledger, FINAL_SERIES);
    for (size_t i = 0; i < finals.count; i++)
        if (!finals.commits[i]->pinned && commit_holding(finals.commits[i], core->settings.node))
            return true;
    return false;
}

void final_states_review(struct core *core, const struct job *job, const struct ledger *ledger,
                         bool is_maintainer)
{
    const struct list *known = job_table_find(&core->released_by_job, job);
    struct released_job *released = list_first(known, struct released_job, in_job);
    if (released)
        forget(core, released);
    if (!run_has_released_states(ledger) || ledger->record->rebuilt)
        return;

    int64_t exited_ms = ledger->record->clean_exit->at_ms;
    if (stores_any(core, ledger)) {
        released = memory_new(struct released_job);
        *released = (struct released_job){.job = *job, .exited_ms = exited_ms};
        list_append(&core->released_jobs, &released->in_core);
        job_table_add(&core->released_by_job, job, &released->in_job);
    }
    if (is_maintainer &&
        wall_clock_has_passed(&core->wall_clock, exited_ms, core->settings.tuning.keep_finished_ms))
        begin_deletion(core, &(struct deletion){.job = *job,
                                                .exited_ms = exited_ms,
                                                .cause = "keep-finished has passed"});
}

bool final_states_can_evict(const struct core *core)
{
    return !list_is_empty(&core->released_jobs);
}

/* A quota is no reason to touch another user's. */
static struct released_job *choose(struct core *core, const struct demand *demand)
{
    struct disk_limits limits = accounts_disk_limits(core);
    struct account *account = account_open(core, demand->job.uid);
    struct error ignored;
    bool fits_disk =
        disk_limits_check_reserve(&limits, core->disk, demand->room.disk_bytes, &ignored);
    bool fits_quota = disk_limits_check_quota(&limits, account->uid, account->stored_bytes,
                                              demand->room.quota_bytes, &ignored);
    account_unref(account);

    struct released_job *oldest = NULL;
    list_each (struct released_job, released, &core->released_jobs, in_core) {
        bool helps = fits_quota ? !fits_disk : released->job.uid == demand->job.uid;
        if (helps && (!oldest || released->exited_ms < oldest->exited_ms))
            oldest = released;
    }
    return oldest;
}

static void end_demand(struct core *core, struct demand *demand)
{
    if (demand->ready)
        demand->ready(core, demand->owner, &(struct error){0});
    free(demand);
}

static void measure(struct core *core, void *demand, const struct error *error);

static void measured(struct core *core, struct task *task)
{
    struct demand *demand = task->owner;
    accounts_update(core, task);
    struct released_job *released = task->error.code ? NULL : choose(core, demand);
    if (!released) {
        end_demand(core, demand);
        return;
    }
    begin_deletion(core, &(struct deletion){.job = released->job,
                                            .exited_ms = released->exited_ms,
                                            .cause = "a save needs the room",
                                            .ready = measure,
                                            .owner = demand});
    forget(core, released);
}

static void measure(struct core *core, void *demand, const struct error *error)
{
    (void)error;
    if (final_states_can_evict(core))
        accounts_measure(core, WALK_NOTHING, measured, demand);
    else
        end_demand(core, demand);
}

void final_states_evict(struct core *core, const struct job *job, struct room room,
                        completion *ready, void *owner)
{
    struct demand demand = {*job, room, ready, owner};
    measure(core, memory_copy(&demand, sizeof demand), NULL);
}

void final_states_free(struct core *core)
{
    list_each (struct released_job, released, &core->released_jobs, in_core)
        forget(core, released);
}
