#include "daemon/core/maintenance/unlisted_copies.h"

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/list.h"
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

struct unlisted {
    struct lease *lease;
    struct numbers parts;
    bool is_recorded;
};

static void finish(struct core *core, void *owner, const struct ledger *ledger,
                   const struct error *error)
{
    (void)error;
    scoped_memory struct unlisted *unlisted = owner;
    struct lease *lease = unlisted->lease;
    if (ledger && unlisted->is_recorded)
        local_job_reconcile_soon(core, &lease->job);
    lease_unref(core, lease);
    numbers_clear(&unlisted->parts);
}

static bool describe(struct core *core, void *owner, struct change *change)
{
    struct unlisted *unlisted = owner;
    const Pb__CommitRecord *found = unlisted->lease->commit;
    const Pb__CommitRecord *commit = ledger_find(change->ledger, found->checkpoint->id);
    unlisted->is_recorded = commit && !commit->pruned && commit->evictions == found->evictions &&
                            commit->checkpoint->attempt == found->checkpoint->attempt &&
                            !unlisted->lease->remove_on_release;
    if (!unlisted->is_recorded)
        return false;
    SCOPED(copies_clear) struct copies copies = {0};
    copies_add(&copies, core->settings.node, unlisted->parts.items, unlisted->parts.count);
    change_put_with_copies(change, commit, &copies);
    /* Indexes do not show holdings. */
    change->record.sequence = change->ledger->record->sequence;
    return true;
}

static void verified(struct core *core, void *owner, struct lease *lease, const struct error *error)
{
    static const struct job_txn job_txn = {describe, finish};
    if (error->code || core->stopping)
        finish(core, owner, NULL, error);
    else
        job_txn_run(core, &lease->job, &job_txn, owner);
}

static bool is_to_record(const struct core *core, const struct local_job *local_job,
                         const Pb__CommitRecord *commit)
{
    /* At a join, all nodes would change the record at once. The restore records what it uses. */
    if (!list_is_empty(&local_job->waiters) ||
        peer_mode(core, core->settings.node) != PB__NODE_MODE__ACTIVE)
        return false;
    struct checkpoint_ref ref = checkpoint_ref_of(commit->checkpoint);
    const struct found_checkpoint *found = scan_find(&local_job->scan, ref);
    if (!found || commit->pruned || commit->condition != PB__CONDITION__GOOD)
        return false;
    const Pb__Holding *own = commit_holding(commit, core->settings.node);
    bool has_more = false;
    for (size_t i = 0; i < found->parts.count; i++)
        has_more |= !holding_has(own, found->parts.items[i]);
    /* Whoever else has it records it, or removes it. */
    return has_more && !lease_exists(core, &local_job->job, ref);
}

bool unlisted_copies_exist(const struct core *core, const struct local_job *local_job,
                           const struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->count; i++)
        if (is_to_record(core, local_job, ledger->commits[i]))
            return true;
    return false;
}

/* Returns whether it has begun. */
static bool record(struct core *core, struct local_job *local_job, const Pb__CommitRecord *commit)
{
    const struct numbers *found =
        &scan_find(&local_job->scan, checkpoint_ref_of(commit->checkpoint))->parts;
    const Pb__Holding *own = commit_holding(commit, core->settings.node);
    struct unlisted unlisted = {0};
    for (size_t i = 0; i < found->count; i++)
        if (commit_has_part(commit, found->items[i]) && !holding_has(own, found->items[i]))
            numbers_add(&unlisted.parts, found->items[i]);
    if (unlisted.parts.count == 0)
        return false;
    unlisted.lease = lease_new(core, &local_job->job, commit);
    lease_verify(core, unlisted.lease, unlisted.parts.items, unlisted.parts.count, NULL, verified,
                 memory_copy(&unlisted, sizeof unlisted));
    return true;
}

void unlisted_copies_review(struct core *core, struct local_job *local_job,
                            const struct ledger *ledger)
{
    for (size_t i = ledger->count; i-- > 0;)
        if (is_to_record(core, local_job, ledger->commits[i]) &&
            record(core, local_job, ledger->commits[i]))
            return;
}
