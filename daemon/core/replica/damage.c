#include "daemon/core/replica/damage.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/job_txn.h"
#include "daemon/core/cluster/summary.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/model/change.h"

struct finding {
    struct job job;
    Pb__CommitRecord *found; /* NULL in a review */
    char *reason;
    bool is_news;
    damage_done *done;
    void *owner;
};

/* Otherwise it may have a copy that was not looked at. */
static bool has_same_copies(const Pb__CommitRecord *a, const Pb__CommitRecord *b)
{
    bool same = a->checkpoint->attempt == b->checkpoint->attempt && a->archival == b->archival &&
                a->generation == b->generation && a->evictions == b->evictions &&
                a->n_holdings == b->n_holdings;
    for (size_t i = 0; same && i < a->n_holdings; i++)
        same = message_equal(a->holdings[i], b->holdings[i]);
    return same;
}

static bool has_lost_its_nodes(const struct core *core, const Pb__CommitRecord *commit)
{
    return commit->archival != PB__ARCHIVAL__ARCHIVED && !commit->pruned &&
           summary_extant_copies(core, commit) == 0;
}

static bool is_damaged(const struct core *core, const Pb__CommitRecord *commit,
                       const Pb__CommitRecord *found)
{
    /* A rejection outranks damage. */
    if (commit->condition != PB__CONDITION__GOOD)
        return false;
    return found ? commit->checkpoint->id == found->checkpoint->id && has_same_copies(commit, found)
                 : has_lost_its_nodes(core, commit);
}

static bool describe(struct core *core, void *owner, struct change *change)
{
    struct finding *finding = owner;
    const struct ledger *ledger = change->ledger;
    for (size_t i = 0; i < ledger->count && change_has_room(change); i++)
        if (is_damaged(core, ledger->commits[i], finding->found))
            change_set_condition(change, ledger->commits[i], PB__CONDITION__DAMAGED,
                                 finding->reason);
    finding->is_news = change->query->edit_count > 0;
    return finding->is_news;
}

static void recorded(struct core *core, void *owner, const struct ledger *ledger,
                     const struct error *error)
{
    (void)error;
    scoped_memory struct finding *finding = owner;
    if (ledger && finding->is_news) {
        if (finding->found)
            emit_log(core, LOG_ERR, &finding->job, "checkpoint %" PRIu64 " is marked damaged: %s",
                     finding->found->checkpoint->id, finding->reason);
        else
            emit_log(core, LOG_ERR, &finding->job, "checkpoints are marked damaged: %s",
                     finding->reason);
        SCOPED(nodes_clear) struct nodes told = {0};
        nodes_add(&told, core->settings.node);
        announce_index(core, &finding->job, ledger, &told);
        /* Its maintainer has figures to correct. */
        if (ledger->record->coordinator)
            announce_reconcile(core, &finding->job,
                               &(struct nodes){&ledger->record->coordinator, 1});
    }
    if (finding->done)
        finding->done(core, finding->owner);
    message_free(finding->found);
    free(finding->reason);
}

void damage_record(struct core *core, const struct job *job, const Pb__CommitRecord *found,
                   const char *reason, damage_done *done, void *owner)
{
    static const struct job_txn job_txn = {describe, recorded};
    struct finding finding = {.job = *job,
                              .found = found ? message_copy(found) : NULL,
                              .reason = memory_copy_text(reason),
                              .done = done,
                              .owner = owner};
    job_txn_run(core, job, &job_txn, memory_copy(&finding, sizeof finding));
}

void damage_review(struct core *core, const struct job *job, const struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->count; i++) {
        if (is_damaged(core, ledger->commits[i], NULL)) {
            damage_record(core, job, NULL, "the nodes that held a part were replaced or forgotten",
                          NULL, NULL);
            return;
        }
    }
}
