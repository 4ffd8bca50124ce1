#include "daemon/core/replica/damage.h"

#include <inttypes.h>
#include <stdlib.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/announce.h"
#include "daemon/core/cluster/job_txn.h"
#include "daemon/core/cluster/summary.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

struct damage_report {
    struct job job;
    Pb__CommitRecord *found; /* NULL in a review */
    char *reason;
    bool has_changed;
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
    struct damage_report *report = owner;
    const struct ledger *ledger = change->ledger;
    for (size_t i = 0; i < ledger->count && change_has_room(change); i++)
        if (is_damaged(core, ledger->commits[i], report->found))
            change_set_condition(change, ledger->commits[i], PB__CONDITION__DAMAGED,
                                 report->reason);
    report->has_changed = change->query->edit_count > 0;
    return report->has_changed;
}

static void recorded(struct core *core, void *owner, const struct ledger *ledger,
                     const struct error *error)
{
    (void)error;
    scoped_memory struct damage_report *report = owner;
    if (ledger && report->has_changed) {
        if (report->found)
            emit_log(core, LOG_ERR, &report->job, "checkpoint %" PRIu64 " is marked damaged: %s",
                     report->found->checkpoint->id, report->reason);
        else
            emit_log(core, LOG_ERR, &report->job, "checkpoints are marked damaged: %s",
                     report->reason);
        /* Its maintainer has figures to correct. */
        if (ledger->record->coordinator)
            announce_reconcile(core, &report->job,
                               &(struct nodes){&ledger->record->coordinator, 1});
    }
    if (report->done)
        report->done(core, report->owner);
    message_free(report->found);
    free(report->reason);
}

void damage_record(struct core *core, const struct job *job, const Pb__CommitRecord *found,
                   const char *reason, damage_done *done, void *owner)
{
    static const struct job_txn job_txn = {describe, recorded};
    struct damage_report report = {.job = *job,
                                   .found = found ? message_copy(found) : NULL,
                                   .reason = memory_copy_text(reason),
                                   .done = done,
                                   .owner = owner};
    job_txn_run(core, job, &job_txn, memory_copy(&report, sizeof report));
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
