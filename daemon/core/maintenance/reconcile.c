/*
 * A node reconciles each of its jobs at start, at each join, when the membership changes, and every
 * `repair-after`. That makes up for any message that it has missed.
 *
 * 1. List the job's directories on this node.
 * 2. Read the ledger. It comes second, so that it has all that was committed when they were seen.
 * 3. See to this node's own copies: fetch what is missing, give up what a drain has moved, and
 *    begin the scrub of those that are due.
 * 4. On the job's maintainer only: let the job expire, make the copies that other nodes lack,
 *    record what is lost, and feed the archive.
 * 5. Have replica/gc.c store the ledger's index, and remove what that does not list.
 *
 * The maintainer is the job's last coordinator, or else the first of its holders that is up. Nodes
 * that disagree on who that is only do some work twice.
 *
 * If the disk or the catalog fails, nothing is changed, and the next reconcile tries again. If this
 * node's index is ahead of the ledger, the catalog is an old copy: nothing is removed, and the node
 * asks for a rebuild. Steps 3 and 4 only begin their work, and each failure there is left to the
 * next reconcile too.
 */
#include "daemon/core/maintenance/reconcile.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/announce.h"
#include "daemon/core/cluster/job_txn.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/cluster/registration.h"
#include "daemon/core/cluster/summary.h"
#include "daemon/core/cluster/trust.h"
#include "daemon/core/maintenance/archive_scrub.h"
#include "daemon/core/maintenance/archiver.h"
#include "daemon/core/maintenance/expiry.h"
#include "daemon/core/maintenance/maintainer.h"
#include "daemon/core/maintenance/orphans.h"
#include "daemon/core/maintenance/repair.h"
#include "daemon/core/maintenance/scrub.h"
#include "daemon/core/maintenance/unlisted_copies.h"
#include "daemon/core/replica/damage.h"
#include "daemon/core/replica/final_states.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/replica/verify.h"
#include "daemon/core/state/read_ledger.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/copies.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

/*
 * A repair may be about to list the copy, and to give up another for it. So the removal waits for a
 * swap that makes that repair start again. A request to store the copy, meanwhile, calls it off.
 */
struct eviction {
    struct local_job *local_job;
    struct lease *lease;
    bool announced;
};

static bool describe_eviction(struct core *core, void *owner, struct change *change)
{
    struct eviction *eviction = owner;
    const Pb__CommitRecord *commit =
        ledger_find(change->ledger, eviction->lease->commit->checkpoint->id);
    eviction->announced = commit && !commit_holding(commit, core->settings.node);
    if (!eviction->announced)
        return false;
    Pb__CommitRecord changed = *commit;
    changed.has_evictions = true;
    changed.evictions++;
    change_put(change, &changed);
    /* Indexes do not show it. */
    change->record.sequence = change->ledger->record->sequence;
    return true;
}

static void eviction_recorded(struct core *core, void *owner, const struct ledger *ledger,
                              const struct error *error)
{
    (void)error;
    scoped_memory struct eviction *eviction = owner;
    if (!ledger || !eviction->announced)
        lease_cancel_removal(core, eviction->lease);
    eviction->local_job->evicting = false;
    if (ledger)
        local_job_reconcile_soon(core, &eviction->lease->job);
    lease_unref(core, eviction->lease);
}

static void evict(struct core *core, struct local_job *local_job, const Pb__CommitRecord *commit)
{
    static const struct job_txn job_txn = {describe_eviction, eviction_recorded};
    struct lease *lease = lease_new(core, &local_job->job, commit);
    /* One that is being read is left for a later reconcile. */
    if (!lease_is_alone(core, lease)) {
        lease_unref(core, lease);
        return;
    }
    lease->remove_on_release = local_job->evicting = true;
    struct eviction eviction = {local_job, lease, false};
    job_txn_run(core, &local_job->job, &job_txn, memory_copy(&eviction, sizeof eviction));
}

static void review_own_copy(struct core *core, struct local_job *local_job,
                            const Pb__CommitRecord *commit)
{
    struct checkpoint_ref ref = checkpoint_ref_of(commit->checkpoint);
    const struct found_checkpoint *found = scan_find(&local_job->scan, ref);
    const Pb__Holding *own = commit_holding(commit, core->settings.node);
    if (!own && found && !commit->pruned && !local_job->evicting &&
        peer_mode(core, core->settings.node) == PB__NODE_MODE__DRAINING)
        evict(core, local_job, commit);

    const struct numbers *present = found ? &found->parts : &(struct numbers){0};
    SCOPED(numbers_clear) struct numbers missing = {0};
    for (size_t i = 0; own && i < own->n_parts; i++)
        if (!numbers_sorted_contain(present->items, present->count, own->parts[i]))
            numbers_add(&missing, own->parts[i]);
    if (missing.count && commit->condition == PB__CONDITION__GOOD)
        lease_repair(core, &local_job->job, commit, missing.items, missing.count);
}

static bool has_ended(struct core *core, const struct job *job, const Pb__JobRecord *record)
{
    return record->coordinator == core->settings.node && !record->closed &&
           !core_is_coordinating(core, job);
}

static bool describe_closing(struct core *core, void *job, struct change *change)
{
    change->record.closed = true;
    return has_ended(core, job, change->ledger->record);
}

static void closed(struct core *core, void *job, const struct ledger *ledger,
                   const struct error *error)
{
    (void)error;
    if (ledger) {
        SCOPED(nodes_clear) struct nodes concerned = {0};
        nodes_add(&concerned, core->settings.node);
        ledger_add_holders(ledger, &concerned);
        announce_reconcile(core, job, &concerned);
    }
    free(job);
}

/* A commit may still be on its way to the catalog, so only a swap can rule it out. */
static void close_ended_attempt(struct core *core, const struct local_job *local_job,
                                const Pb__JobRecord *record)
{
    static const struct job_txn closing = {describe_closing, closed};
    bool unfinished = false;
    for (size_t i = 0; i < local_job->scan.count; i++)
        unfinished |= record_may_yet_commit(record, local_job->scan.found[i].ref);
    if (unfinished && has_ended(core, &local_job->job, record))
        job_txn_run(core, &local_job->job, &closing,
                    memory_copy(&local_job->job, sizeof local_job->job));
}

/* Returns whether this node must go on reconciling the job even if it holds none of it. */
static bool review(struct core *core, struct local_job *local_job, const struct ledger *ledger)
{
    if (core->stopping)
        return true;
    for (size_t i = 0; i < ledger->count; i++)
        review_own_copy(core, local_job, ledger->commits[i]);
    unlisted_copies_review(core, local_job, ledger);
    close_ended_attempt(core, local_job, ledger->record);
    scrub_review(core, local_job, ledger);

    summary_clear(&local_job->summary);
    uint64_t maintainer = maintainer_of(core, ledger);
    final_states_review(core, &local_job->job, ledger, maintainer == core->settings.node);
    if (maintainer == core->settings.node) {
        local_job->summary = summary_of(ledger);
        expiry_review(core, local_job, ledger);
        repair_review(core, local_job, ledger);
        damage_review(core, &local_job->job, ledger);
        archiver_review(core, local_job, ledger);
        archive_scrub_review(core, &local_job->job, ledger);
    } else if (list_is_empty(&local_job->waiters) &&
               (archiver_needs_maintainer(core, local_job, ledger) ||
                repair_is_due(core, ledger))) {
        /* It may not know that it is the maintainer, as after a launch that never formed. */
        announce_reconcile(core, &local_job->job, &(struct nodes){&maintainer, 1});
    }
    /* No other node knows of an orphan, and the archive may be away just now. */
    return local_job->archiving || local_job->repairing ||
           (maintainer == core->settings.node && orphans_exist(core, ledger)) ||
           (ledger->count > 0 && ledger->record->coordinator == core->settings.node);
}

static bool check_ledger(struct core *core, const struct local_job *local_job,
                         const struct ledger *ledger, struct error *error)
{
    if (local_job->scan.index_sequence > (ledger->record ? ledger->record->sequence : 0))
        registration_require_rebuild(core);
    return trust_check(core, error) == TRUST_GIVEN;
}

static void ledger_read(struct core *core, void *owner, struct ledger *ledger,
                        const struct error *error)
{
    struct local_job *local_job = owner;
    struct error failure = *error;
    core->auto_rebuild.is_wanted |= ledger->is_damaged;
    bool trusted = !failure.code && check_ledger(core, local_job, ledger, &failure);
    bool exists = trusted && ledger->record;
    if (exists) {
        text_copy(local_job->job.name, sizeof local_job->job.name, ledger->record->name);
        local_job->is_unused &= !review(core, local_job, ledger);
    }
    local_job->is_unused &= trusted && local_job->scan.count == 0;
    local_job_reconciled(core, local_job, exists ? ledger_index(ledger) : NULL, &failure);
}

static void scanned(struct core *core, struct task *task)
{
    struct local_job *local_job = task->owner;
    local_job->scan = task->scan;
    task->scan = (struct scan){0};
    if (!task->error.code) {
        read_ledger(core, core->catalog, &local_job->job, ledger_read, local_job);
        return;
    }
    local_job->is_unused = false;
    local_job_reconciled(core, local_job, NULL, &task->error);
}

void reconcile_begin(struct core *core, struct local_job *local_job)
{
    emit_task(core, TASK_SCAN_JOB, &local_job->job, scanned, local_job)->scan.with_parts = true;
}
