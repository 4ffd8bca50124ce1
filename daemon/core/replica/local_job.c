/* One thing happens to a local job at a time: a gc for a change, or a reconcile. */
#include "daemon/core/replica/local_job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <syslog.h>

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/registration.h"
#include "daemon/core/cluster/summary.h"
#include "daemon/core/cluster/trust.h"
#include "daemon/core/replica/gc.h"
#include "daemon/core/replica/local_index.h"
#include "daemon/core/state/state.h"
#include "daemon/model/excerpt.h"
#include "daemon/model/index.h"
#include "daemon/model/job_table.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "proto/limits.h"

#define LONG_AGO_MS INT64_MIN

enum {
    BACKGROUND_RECONCILES = 4
};

struct waiter {
    struct list link;
    bool *progressed;
    completion *ready;
    void *owner;
};

struct local_job *local_job_find(const struct core *core, const struct job *job)
{
    const struct list *local_jobs = job_table_find(&core->local_jobs_by_job, job);
    return list_first(local_jobs, struct local_job, in_job);
}

struct local_job *local_job_open(struct core *core, const struct job *job)
{
    struct local_job *local_job = local_job_find(core, job);
    if (local_job) {
        if (job->name[0])
            local_job->job = *job;
        local_job->is_unused = false;
        return local_job;
    }
    local_job = memory_new(struct local_job);
    local_job->job = *job;
    local_job->reconciled_ms = core->now.steady_ms;
    list_init(&local_job->waiters);
    list_append(&core->local_jobs, &local_job->in_core);
    job_table_add(&core->local_jobs_by_job, job, &local_job->in_job);
    core->local_job_count++;
    return local_job;
}

/* One with no name awaits its first reconcile since the start, and may well be unused. */
bool local_jobs_have_room(const struct core *core, const struct job *job, struct error *error)
{
    if (core->local_job_count < LIMIT_JOBS)
        return true;
    size_t others = 0;
    list_each (struct local_job, local_job, &core->local_jobs, in_core)
        others += local_job->job.uid == job->uid && local_job->job.name[0] &&
                  !job_equal(&local_job->job, job);
    return others < LIMIT_JOBS ||
           fail(error, ERROR_NO_SPACE,
                "uid %" PRIu32 " is at its limit of %d jobs on node %s; remove some with `epochctl "
                "rm`",
                job->uid, LIMIT_JOBS, core->settings.node_name);
}

bool local_job_has_workers(const struct core *core, const struct local_job *local_job)
{
    return !list_is_empty(job_table_find(&core->groups_by_job, &local_job->job));
}

static void set_busy(struct core *core, struct local_job *local_job, bool busy)
{
    core->busy_local_jobs += (size_t)busy - local_job->busy;
    local_job->busy = busy;
}

static bool is_due(const struct core *core, const struct local_job *local_job)
{
    return local_job->reconciled_ms <= core->now.steady_ms - core->settings.tuning.repair_after_ms;
}

static void make_due(struct core *core, struct local_job *local_job)
{
    if (local_job->reconciled_ms == LONG_AGO_MS)
        return;
    local_job->reconciled_ms = LONG_AGO_MS;
    list_remove(&local_job->in_core);
    list_prepend(&core->local_jobs, &local_job->in_core);
}

static void advance(struct core *core, struct local_job *local_job);
static void start_due_reconciles(struct core *core);

/*
 * A job that saves often must not prune much in favour of a best checkpoint that has vanished, so
 * that is not left to the next reconcile. The last scan says what was here.
 */
static void notice_vanished(struct core *core, struct local_job *local_job,
                            const struct gc_result *result)
{
    for (size_t i = 0; i < local_job->stored_count; i++) {
        const Pb__IndexEntry *entry = index_find(result->index, local_job->stored[i]);
        if (entry && !entry->pruned && !scan_find(result->scan, local_job->stored[i]))
            local_job->wants_reconcile |= !core->stopping;
    }
    free(local_job->stored);
    local_job->stored_count = result->scan->count;
    local_job->stored = memory_zeroed(local_job->stored_count, sizeof *local_job->stored);
    for (size_t i = 0; i < local_job->stored_count; i++)
        local_job->stored[i] = result->scan->found[i].ref;
}

static void collected(struct core *core, void *owner, const struct gc_result *result)
{
    struct local_job *local_job = owner;
    local_index_collected(&local_job->index, result);
    if (result->error->code)
        emit_log(core, LOG_WARNING, &local_job->job, "%s", result->error->text);
    else if (!result->index->has_base_sequence)
        notice_vanished(core, local_job, result);
    set_busy(core, local_job, false);
    advance(core, local_job);
    start_due_reconciles(core);
}

static void collect(struct core *core, struct local_job *local_job)
{
    registration_note_job(core);
    set_busy(core, local_job, true);
    local_index_collect(core, &local_job->index, &local_job->job, &local_job->progressed, collected,
                        local_job);
}

void local_job_reconciled(struct core *core, struct local_job *local_job, const struct error *error)
{
    if (error->code && !local_job->reconcile_error.code && !core->stopping)
        emit_log(core, LOG_WARNING, &local_job->job, "%s", error->text);
    local_job->reconcile_error = *error;
    scan_clear(&local_job->scan);
    set_busy(core, local_job, false);
    advance(core, local_job);
}

static void reconcile(struct core *core, struct local_job *local_job, bool is_check)
{
    local_job->wants_reconcile = local_job->wants_check = false;
    local_job->has_heard = local_job->is_settled = false;
    local_job->is_check = is_check;
    set_busy(core, local_job, true);
    /* Until the reconcile, or anything that happens meanwhile, shows otherwise. */
    local_job->is_unused = true;
    local_job->reconciled_ms = core->now.steady_ms;
    list_remove(&local_job->in_core);
    list_append(&core->local_jobs, &local_job->in_core);
    core->reconcile(core, local_job);
}

static void advance(struct core *core, struct local_job *local_job)
{
    while (!local_job->busy) {
        struct waiter *waiter = list_first(&local_job->waiters, struct waiter, link);
        if (local_job->index.is_due) {
            collect(core, local_job);
        } else if (local_job->wants_reconcile || local_job->wants_check) {
            reconcile(core, local_job, !local_job->wants_reconcile && !is_due(core, local_job));
        } else if (waiter) {
            list_remove(&waiter->link);
            waiter->ready(core, waiter->owner, &local_job->reconcile_error);
            free(waiter);
        } else {
            return;
        }
    }
}

/* The archive is to get each commit, and the summary of a job that is not running is to be right.
 */
static bool has_work_for_maintainer(const struct core *core, const struct local_job *local_job,
                                    const Pb__JobRecord *record)
{
    const Pb__JobRecord *known = local_job->index.excerpt.ledger.record;
    bool is_commit = !known || known->last_id != record->last_id;
    /* The archiver makes changes of its own, and reconciles when it has ended. */
    if (local_job->archiving && !is_commit)
        return false;
    if (known && known->sequence == record->sequence && !record->rebuilt)
        return false;
    bool coordinates = record->coordinator == core->settings.node;
    bool is_running = coordinates && core_is_coordinating(core, &local_job->job);
    return (coordinates && core->settings.archive) || (local_job->summary.attempt && !is_running);
}

void local_job_receive(struct core *core, const struct job *job, const Pb__Excerpt *message)
{
    if (message->catalog != core->catalog)
        return;
    struct local_job *local_job = local_job_open(core, job);
    const struct excerpt *excerpt = &local_job->index.excerpt;
    if (!excerpt_is_behind(excerpt, message->catalog, message->record, message->revision))
        return;
    local_job->is_settled = false;
    if (has_work_for_maintainer(core, local_job, message->record))
        make_due(core, local_job);
    if (excerpt_can_apply(excerpt, message)) {
        local_index_apply(&local_job->index, message);
        local_job->has_heard = true;
    } else {
        local_job->awaited_revision = message->revision;
        local_job->wants_reconcile |= !core->winding_down;
    }
    advance(core, local_job);
}

void local_job_check(struct core *core, const struct job *job)
{
    struct local_job *local_job = local_job_open(core, job);
    local_job->wants_check = true;
    advance(core, local_job);
}

void local_job_reconcile(struct core *core, const struct job *job)
{
    struct local_job *local_job = local_job_open(core, job);
    local_job->wants_reconcile = true;
    advance(core, local_job);
}

void local_job_await(struct core *core, const struct job *job, bool *progressed, completion *ready,
                     void *owner)
{
    struct local_job *local_job = local_job_open(core, job);
    struct waiter *waiter = memory_new(struct waiter);
    *waiter = (struct waiter){.progressed = progressed, .ready = ready, .owner = owner};
    list_append(&local_job->waiters, &waiter->link);
    advance(core, local_job);
}

void local_job_reconcile_soon(struct core *core, const struct job *job)
{
    make_due(core, local_job_open(core, job));
}

void local_job_remind(struct core *core, const struct job *job)
{
    const struct local_job *local_job = local_job_find(core, job);
    if (!local_job || !local_job->is_maintainer)
        local_job_reconcile_soon(core, job);
}

static bool is_concerned(const struct local_job *local_job, const struct nodes *changed)
{
    for (size_t i = 0; i < local_job->concerns.count; i++)
        if (nodes_contain(changed, local_job->concerns.items[i]))
            return true;
    return !local_job->is_settled;
}

void local_jobs_note_nodes(struct core *core, const struct nodes *changed)
{
    list_each (struct local_job, local_job, &core->local_jobs, in_core)
        if (is_concerned(local_job, changed))
            make_due(core, local_job);
}

void local_jobs_reconcile_soon(struct core *core)
{
    list_each (struct local_job, local_job, &core->local_jobs, in_core)
        local_job->reconciled_ms = LONG_AGO_MS;
}

static void start_due_reconciles(struct core *core)
{
    const struct local_job *first = list_first(&core->local_jobs, struct local_job, in_core);
    if (!first || !is_due(core, first) || core->stopping ||
        trust_check(core, &(struct error){0}) != TRUST_GIVEN)
        return;
    list_each (struct local_job, local_job, &core->local_jobs, in_core) {
        if (core->busy_local_jobs >= BACKGROUND_RECONCILES || !is_due(core, local_job))
            return;
        if (!local_job->busy)
            reconcile(core, local_job, false);
    }
}

static void free_local_job(struct core *core, struct local_job *local_job)
{
    job_table_remove(&core->local_jobs_by_job, &local_job->job, &local_job->in_job);
    core->local_job_count--;
    list_remove(&local_job->in_core);
    summary_clear(&local_job->summary);
    local_index_clear(&local_job->index);
    nodes_clear(&local_job->concerns);
    free(local_job->stored);
    free(local_job);
}

void local_jobs_tick(struct core *core)
{
    list_each (struct local_job, local_job, &core->local_jobs, in_core) {
        list_each (struct waiter, waiter, &local_job->waiters, link)
            *waiter->progressed |= local_job->progressed;
        local_job->progressed = false;
        if (local_job->is_unused && !local_job->busy && !local_job->repairing &&
            !local_job->archiving && !local_job->evicting &&
            !local_job_has_workers(core, local_job))
            free_local_job(core, local_job);
    }
    list_each (struct local_job, local_job, &core->local_jobs, in_core) {
        if (local_job->retry_at_ms && core->now.steady_ms >= local_job->retry_at_ms) {
            local_job->retry_at_ms = 0;
            make_due(core, local_job);
        }
    }
    start_due_reconciles(core);
}

void local_jobs_free(struct core *core)
{
    list_each (struct local_job, local_job, &core->local_jobs, in_core)
        free_local_job(core, local_job);
}

void local_job_retry(const struct core *core, struct local_job *local_job)
{
    local_job->retry_at_ms = core->now.steady_ms + core->settings.failure_timeout_ms;
}
