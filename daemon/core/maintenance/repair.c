/*
 * Copies are made first and recorded second. One on a node that is merely down stays in the record,
 * so nothing is ever deleted on a suspicion; it goes with its checkpoint.
 *
 * Checkpoints are repaired one at a time, from the newest back. Those that go quickly share a swap,
 * since each swap costs a reading of the whole ledger.
 */
#include "daemon/core/maintenance/repair.h"

#include <inttypes.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/announce.h"
#include "daemon/core/cluster/job_txn.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/cluster/placement.h"
#include "daemon/core/cluster/replicate.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/copies.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"

enum {
    BATCH_CHECKPOINTS = 64,
    BATCH_MS = 1000,
    /* Of records, which grow with their new holders: a sixth of what etcd takes at once. */
    BATCH_BYTES = 256 * 1024,
};

struct target {
    Pb__CommitRecord *commit;
    struct copies made;
};

struct repair {
    struct local_job *local_job;
    struct target targets[BATCH_CHECKPOINTS];
    size_t count, finished;
    int64_t begun_ms;
    bool changed;
};

static bool has_source(const struct core *core, const Pb__CommitRecord *commit,
                       struct copies of_part)
{
    for (size_t i = 0; i < of_part.count; i++)
        if (!peer_is_down(core, of_part.items[i].node))
            return true;
    return commit->archival == PB__ARCHIVAL__ARCHIVED && archive_is_ready(core);
}

static bool can_be_repaired(const struct core *core, const Pb__CommitRecord *commit)
{
    if (commit->condition != PB__CONDITION__GOOD || commit->pruned)
        return false;
    /* Each new set of nodes would otherwise download all that the jobs have ever kept. */
    if (commit->n_holdings == 0 && core->settings.tuning.archive_keep == ARCHIVE_KEEP_ALL)
        return false;
    SCOPED(copies_clear) struct copies copies = copies_of(commit);
    SCOPED(copies_clear)
    struct copies needed = replicate_drop_spares(core, &copies, commit->copies);
    SCOPED(numbers_clear) struct numbers parts = commit_parts(commit);
    bool repairable = needed.count < copies.count;
    for (size_t i = 0; i < parts.count; i++) {
        if (!has_source(core, commit, copies_of_part(&copies, parts.items[i])))
            return false;
        SCOPED(nodes_clear)
        struct nodes holders = replicate_counted_holders(core, &copies, parts.items[i]);
        if (!repairable)
            repairable = placement_next(core, 0, commit->copies, &holders, &(struct nodes){0}) != 0;
    }
    return repairable;
}

static bool has_lasting_copies(const struct core *core, const Pb__CommitRecord *commit)
{
    for (size_t i = 0; i < commit->n_holdings; i++) {
        const struct peer *peer = membership_find(core->membership, commit->holdings[i]->node);
        if (!peer || !peer_takes_copies(peer) || peer->record->is_volatile)
            return false;
    }
    return commit_is_fully_copied(commit);
}

bool repair_is_needless(const struct core *core, const struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->count; i++) {
        const Pb__CommitRecord *commit = ledger->commits[i];
        if (commit->condition == PB__CONDITION__GOOD && !commit->pruned &&
            !has_lasting_copies(core, commit))
            return false;
    }
    return true;
}

/* Returns whether anything about it has changed. */
static bool describe_holdings(const struct core *core, const struct target *target,
                              struct change *change)
{
    const Pb__CommitRecord *commit = ledger_find(change->ledger, target->commit->checkpoint->id);
    /*
     * Copies of one that has gone meanwhile are removed by their nodes' next reconcile. If a node
     * has evicted a copy, that may be one that we have made or counted on, and we start again.
     */
    if (!commit || commit->pruned || commit->evictions != target->commit->evictions)
        return true;

    SCOPED(copies_clear) struct copies all = copies_of(commit);
    size_t recorded = all.count;
    for (size_t i = 0; i < target->made.count; i++)
        copies_add(&all, target->made.items[i].node, &target->made.items[i].part, 1);
    copies_sort(&all);
    SCOPED(copies_clear) struct copies needed = replicate_drop_spares(core, &all, commit->copies);
    if (all.count == recorded && needed.count == all.count)
        return false;

    Pb__CommitRecord changed = *commit;
    copies_put_in(&needed, &changed);
    change_put(change, &changed);
    messages_free(changed.holdings, changed.n_holdings);
    return true;
}

static bool describe(struct core *core, void *owner, struct change *change)
{
    struct repair *repair = owner;
    repair->changed = false;
    for (size_t i = 0; i < repair->finished; i++)
        repair->changed |= describe_holdings(core, &repair->targets[i], change);
    /* Indexes do not show holdings. */
    change->record.sequence = change->ledger->record->sequence;
    return change->query->edit_count > 0;
}

static void recorded(struct core *core, void *owner, const struct ledger *ledger,
                     const struct error *error)
{
    (void)error;
    scoped_memory struct repair *repair = owner;
    struct local_job *local_job = repair->local_job;
    if (ledger && !repair->changed) {
        local_job->unrepairable = repair->targets[repair->finished - 1].commit->checkpoint->id;
        local_job_reconcile_soon(core, &local_job->job);
    }
    /* New holders have an index to write, and draining ones have files to remove. */
    SCOPED(nodes_clear) struct nodes concerned = {0};
    nodes_add(&concerned, core->settings.node);
    for (size_t i = 0; i < repair->count; i++) {
        struct target *target = &repair->targets[i];
        for (size_t j = 0; j < target->made.count; j++)
            nodes_add(&concerned, target->made.items[j].node);
        copies_clear(&target->made);
        message_free(target->commit);
    }
    if (ledger && repair->changed)
        announce_reconcile(core, &local_job->job, &concerned);
    local_job->repairing = false;
}

static void replicate_next(struct core *core, struct repair *repair);

static void replicated(struct core *core, void *owner, const struct replication_result *result)
{
    static const struct job_txn job_txn = {describe, recorded};
    struct repair *repair = owner;
    struct target *target = &repair->targets[repair->finished++];
    const struct job *job = &repair->local_job->job;
    uint64_t id = target->commit->checkpoint->id;
    core->counters.repaired_parts += result->added;
    if (result->added)
        emit_log(core, LOG_NOTICE, job, "made %zu new copies of parts of checkpoint %" PRIu64,
                 result->added, id);
    if (result->shortfall.code)
        emit_log(core, LOG_WARNING, job, "checkpoint %" PRIu64 ": %s", id, result->shortfall.text);
    for (size_t i = 0; i < result->copies.count; i++)
        copies_add(&target->made, result->copies.items[i].node, &result->copies.items[i].part, 1);

    if (repair->finished < repair->count && !core->stopping &&
        core->now.steady_ms - repair->begun_ms < BATCH_MS)
        replicate_next(core, repair);
    else
        job_txn_run(core, job, &job_txn, repair);
}

static void replicate_next(struct core *core, struct repair *repair)
{
    const Pb__CommitRecord *commit = repair->targets[repair->finished].commit;
    SCOPED(numbers_clear) struct numbers parts = commit_parts(commit);
    replicate_begin(core, &repair->local_job->job, commit, &parts, commit->bytes, false, NULL,
                    replicated, repair);
}

void repair_review(struct core *core, struct local_job *local_job, const struct ledger *ledger)
{
    if (local_job->repairing)
        return;
    struct repair repair = {.local_job = local_job, .begun_ms = core->now.steady_ms};
    size_t bytes = 0;
    for (size_t i = ledger->count;
         i-- > 0 && repair.count < BATCH_CHECKPOINTS && bytes < BATCH_BYTES;) {
        const Pb__CommitRecord *commit = ledger->commits[i];
        if ((local_job->unrepairable && commit->checkpoint->id >= local_job->unrepairable) ||
            !can_be_repaired(core, commit))
            continue;
        repair.targets[repair.count++].commit = message_copy(commit);
        bytes += protobuf_c_message_get_packed_size(&commit->base);
    }
    local_job->repairing = repair.count > 0;
    if (local_job->repairing)
        replicate_next(core, memory_copy(&repair, sizeof repair));
    else
        local_job->unrepairable = 0;
}
