/*
 * A shared mount may show a new name late, so a directory has to be missing for `repair-after`.
 * Then a checkpoint that the nodes still have is no longer archived, and may be copied again. Its
 * generation stays, so that nothing is removed if it does turn up. Any other is damaged.
 */
#include "daemon/core/maintenance/archive_loss.h"

#include <inttypes.h>
#include <stdlib.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/job_txn.h"
#include "daemon/core/cluster/summary.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

struct loss {
    struct job job;
    struct checkpoint_ref *refs;
    size_t count;
};

static bool describe(struct core *core, void *owner, struct change *change)
{
    const struct loss *loss = owner;
    for (size_t i = 0; i < loss->count && change_has_room(change); i++) {
        const Pb__CommitRecord *commit = ledger_find(change->ledger, loss->refs[i].id);
        if (!commit || commit->archival != PB__ARCHIVAL__ARCHIVED ||
            !checkpoint_ref_equal(checkpoint_ref_of_copy(commit, true), loss->refs[i]))
            continue;
        Pb__CommitRecord unarchived = *commit;
        unarchived.archival = PB__ARCHIVAL__UNARCHIVED;
        if (summary_extant_copies(core, commit) > 0)
            change_put(change, &unarchived);
        else if (commit->condition == PB__CONDITION__GOOD)
            change_set_condition(change, commit, PB__CONDITION__DAMAGED,
                                 "its directory is gone from the archive");
        else
            continue;
        emit_log(core, LOG_ERR, &loss->job, "checkpoint %" PRIu64 " is gone from the archive",
                 commit->checkpoint->id);
    }
    return change->query->edit_count > 0;
}

static void recorded(struct core *core, void *owner, const struct ledger *ledger,
                     const struct error *error)
{
    (void)error;
    scoped_memory struct loss *loss = owner;
    if (ledger)
        local_job_reconcile_soon(core, &loss->job);
    free(loss->refs);
}

void archive_loss_review(struct core *core, struct local_job *local_job, const Pb__JobIndex *index,
                         const struct scan *scan)
{
    static const struct job_txn job_txn = {describe, recorded};
    bool is_overdue = core->now.steady_ms - local_job->missing_in_archive.since_ms >=
                      core->settings.tuning.repair_after_ms;
    struct loss loss = {.job = local_job->job};
    uint64_t newest = 0;
    for (size_t i = 0; i < index->n_entries; i++) {
        const Pb__IndexEntry *entry = index->entries[i];
        struct checkpoint_ref ref = {entry->id, entry->attempt, entry->generation};
        if (entry->archival != PB__ARCHIVAL__ARCHIVED || scan_find(scan, ref))
            continue;
        newest = ref.id;
        if (is_overdue && ref.id <= local_job->missing_in_archive.id)
            array_append(loss.refs, loss.count, ref);
    }
    if (is_overdue || !newest || !local_job->missing_in_archive.id) {
        local_job->missing_in_archive.id = newest;
        local_job->missing_in_archive.since_ms = core->now.steady_ms;
    }
    if (loss.count && !core->stopping)
        job_txn_run(core, &local_job->job, &job_txn, memory_copy(&loss, sizeof loss));
    else
        free(loss.refs);
}
