/*
 * The directories are listed first and the catalog is read second, so whatever was committed when
 * a directory was seen is in the ledger. If the store shows a commit that the ledger never heard
 * of, the catalog is not the one that made it, or is an old copy. Then nothing is removed, and the
 * job is blocked so that it cannot start afresh either.
 */
#include "daemon/core/node/sweep.h"

#include <inttypes.h>

#include "daemon/core/ledger.h"
#include "daemon/core/node/hold.h"
#include "daemon/core/node/node.h"
#include "proto/scope.h"

struct sweep {
    struct job job;
    bool at_start;
    struct found_checkpoint *found;
    size_t found_count;
    unsigned pending;
    sweep_done *done;
    void *owner;
};

struct blocked_job {
    struct list in_core;
    struct job job;
    struct error error;
};

bool sweep_trusts_catalog(const struct core *core, const struct job *job, struct error *error)
{
    list_each (struct blocked_job, blocked, &core->blocked_jobs, in_core) {
        if (job_equal(&blocked->job, job)) {
            *error = blocked->error;
            return false;
        }
    }
    return true;
}

void sweep_forget_blocked_jobs(struct core *core)
{
    list_each (struct blocked_job, blocked, &core->blocked_jobs, in_core)
        free(blocked);
}

static void count_down(struct core *core, struct sweep *sweep)
{
    if (--sweep->pending > 0)
        return;
    if (sweep->done)
        sweep->done(core, sweep->owner);
    free(sweep->found);
    free(sweep);
}

static void give_up(struct core *core, struct sweep *sweep, const struct error *error)
{
    emit_log(core, LOG_ERR, &sweep->job, "%s", error->text);
    if (sweep->at_start) {
        struct blocked_job *blocked = memory_new(struct blocked_job);
        blocked->job = sweep->job;
        error_set(&blocked->error, ERROR_UNAVAILABLE, "%s; then restart epochd", error->text);
        list_append(&core->blocked_jobs, &blocked->in_core);
    }
}

static bool check_catalog(const struct core *core, const struct sweep *sweep,
                          const Pb__JobRecord *record, struct error *error)
{
    for (size_t i = 0; i < sweep->found_count; i++) {
        const struct found_checkpoint *found = &sweep->found[i];
        if (record && found->ref.attempt <= record->attempt &&
            (!found->marked || found->ref.id <= record->last_id))
            continue;
        scoped_memory char *path = layout_job_path(core->settings.state_dir, &sweep->job);
        return fail(error, ERROR_UNAVAILABLE,
                    "checkpoint %" PRIu64 " is on node %s, but the catalog has never heard of it; "
                    "put back the catalog that it was saved with, or move %s away",
                    found->ref.id, core->settings.node_name, path);
    }
    return true;
}

static bool may_yet_commit(const struct core *core, const struct sweep *sweep,
                           const Pb__JobRecord *record, struct checkpoint_ref ref)
{
    bool coordinator_is_gone = sweep->at_start && record->coordinator == core->settings.node;
    return ref.attempt == record->attempt && ref.id > record->last_id && !coordinator_is_gone;
}

static void chore_done(struct core *core, struct task *task)
{
    task_log_failure(core, task);
    count_down(core, task->owner);
}

static void start_chore(struct core *core, struct sweep *sweep, enum task_kind kind,
                        struct checkpoint_ref ref)
{
    emit_task(core, kind, &sweep->job, chore_done, sweep)->ref = ref;
    sweep->pending++;
}

static void settle_checkpoint(struct core *core, struct sweep *sweep, const struct ledger *ledger,
                              const struct found_checkpoint *found)
{
    const Pb__CommitRecord *commit = ledger_find(ledger, found->ref.id);
    if (commit && commit->checkpoint->attempt == found->ref.attempt) {
        if (!found->marked)
            start_chore(core, sweep, TASK_MARK_COMMITTED, found->ref);
    } else if (!may_yet_commit(core, sweep, ledger->record, found->ref) &&
               !hold_defers_removal(core, &sweep->job, found->ref)) {
        start_chore(core, sweep, TASK_REMOVE_CHECKPOINT, found->ref);
    }
}

static void ledger_read(struct core *core, struct query *query)
{
    struct sweep *sweep = query->owner;
    struct ledger ledger = {0};
    struct error error;
    if (ledger_load(&ledger, query, &error) && check_catalog(core, sweep, ledger.record, &error)) {
        for (size_t i = 0; i < sweep->found_count; i++)
            settle_checkpoint(core, sweep, &ledger, &sweep->found[i]);
    } else {
        give_up(core, sweep, &error);
    }
    ledger_clear(&ledger);
    count_down(core, sweep);
}

static void job_surveyed(struct core *core, struct task *task)
{
    struct sweep *sweep = task->owner;
    if (task->error.code) {
        give_up(core, sweep, &task->error);
        count_down(core, sweep);
        return;
    }
    sweep->found = task->survey.checkpoints;
    sweep->found_count = task->survey.count;
    task->survey.checkpoints = NULL;
    emit_query(core, ledger_query(&sweep->job), ledger_read, sweep);
}

static struct sweep *start_sweep(struct core *core, const struct job *job, sweep_done *done,
                                 void *owner)
{
    struct sweep *sweep = memory_new(struct sweep);
    *sweep = (struct sweep){.job = *job, .pending = 1, .done = done, .owner = owner};
    emit_task(core, TASK_SURVEY_JOB, job, job_surveyed, sweep);
    return sweep;
}

void sweep_job(struct core *core, const struct job *job, sweep_done *done, void *owner)
{
    start_sweep(core, job, done, owner);
}

static void job_recovered(struct core *core, void *owner)
{
    (void)owner;
    if (--core->jobs_to_recover == 0)
        emit(core, (struct action){.kind = ACTION_READY});
}

static void store_surveyed(struct core *core, struct task *task)
{
    /* Serving a store that cannot be compared with the catalog could start its jobs afresh. */
    if (task->error.code) {
        emit(core,
             (struct action){.kind = ACTION_FAILED, .text = memory_copy_text(task->error.text)});
        return;
    }
    core->jobs_to_recover = task->survey.count + 1;
    for (size_t i = 0; i < task->survey.count; i++)
        start_sweep(core, &task->survey.jobs[i], job_recovered, NULL)->at_start = true;
    job_recovered(core, NULL);
}

void node_recover(struct core *core)
{
    emit_task(core, TASK_SURVEY_STORE, NULL, store_surveyed, NULL);
}
