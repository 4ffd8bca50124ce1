#include "daemon/core/maintenance/own_copies.h"

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/job_txn.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/replica/verify.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/copies.h"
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

static const struct found_checkpoint *find_stored(const struct local_job *local_job,
                                                  const Pb__CommitRecord *commit)
{
    return scan_find(&local_job->scan, checkpoint_ref_of(commit->checkpoint));
}

static struct numbers find_missing(const struct core *core, const struct local_job *local_job,
                                   const Pb__CommitRecord *commit)
{
    const struct found_checkpoint *found = find_stored(local_job, commit);
    const struct numbers *present = found ? &found->parts : &(struct numbers){0};
    const Pb__Holding *own = commit_holding(commit, core->settings.node);
    struct numbers missing = {0};
    for (size_t i = 0; own && commit->condition == PB__CONDITION__GOOD && i < own->n_parts; i++)
        if (!numbers_sorted_contain(present->items, present->count, own->parts[i]))
            numbers_add(&missing, own->parts[i]);
    return missing;
}

bool own_copies_are_missing(const struct core *core, const struct local_job *local_job,
                            const struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->count; i++) {
        SCOPED(numbers_clear)
        struct numbers missing = find_missing(core, local_job, ledger->commits[i]);
        if (missing.count)
            return true;
    }
    return false;
}

void own_copies_review(struct core *core, struct local_job *local_job, const struct ledger *ledger)
{
    bool is_draining = peer_mode(core, core->settings.node) == PB__NODE_MODE__DRAINING;
    for (size_t i = 0; i < ledger->count; i++) {
        const Pb__CommitRecord *commit = ledger->commits[i];
        if (is_draining && !local_job->evicting && !commit->pruned &&
            !commit_holding(commit, core->settings.node) && find_stored(local_job, commit))
            evict(core, local_job, commit);
        SCOPED(numbers_clear) struct numbers missing = find_missing(core, local_job, commit);
        if (missing.count)
            lease_repair(core, &local_job->job, commit, missing.items, missing.count);
    }
}
