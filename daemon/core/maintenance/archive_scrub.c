#include "daemon/core/maintenance/archive_scrub.h"

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/job_txn.h"
#include "daemon/core/maintenance/scrub.h"
#include "daemon/core/replica/archive_copy.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

struct archive_scrub {
    struct job job;
    struct checkpoint_ref ref;
};

static bool describe(struct core *core, void *owner, struct change *change)
{
    const struct archive_scrub *scrub = owner;
    const Pb__CommitRecord *commit = ledger_find(change->ledger, scrub->ref.id);
    if (!commit || !checkpoint_ref_equal(checkpoint_ref_of_copy(commit, true), scrub->ref))
        return false;
    Pb__CommitRecord stamped = *commit;
    stamped.has_archive_checked_ms = true;
    stamped.archive_checked_ms = core->now.unix_ms;
    change_put(change, &stamped);
    /* Indexes do not show it. */
    change->record.sequence = change->ledger->record->sequence;
    return true;
}

static void recorded(struct core *core, void *owner, const struct ledger *ledger,
                     const struct error *error)
{
    (void)error;
    scoped_memory struct archive_scrub *scrub = owner;
    core->is_scrubbing_archive = false;
    if (ledger)
        local_job_reconcile_soon(core, &scrub->job);
}

/* After damage it is still due, so the next reconcile checks the repair. */
static void checked(struct core *core, void *owner, const struct error *error)
{
    static const struct job_txn stamp = {describe, recorded};
    struct archive_scrub *scrub = owner;
    if (error->code || core->stopping)
        recorded(core, scrub, NULL, error);
    else
        job_txn_run(core, &scrub->job, &stamp, scrub);
}

static int64_t checked_ms(const Pb__CommitRecord *commit)
{
    return commit->has_archive_checked_ms ? commit->archive_checked_ms
                                          : commit->checkpoint->created_ms;
}

void archive_scrub_review(struct core *core, const struct job *job, const struct ledger *ledger)
{
    if (core->is_scrubbing_archive || !core->settings.tuning.scrub_every_ms ||
        !archive_is_ready(core))
        return;
    SCOPED(commit_list_clear) struct commit_list due = {0};
    for (size_t i = 0; i < ledger->count; i++) {
        Pb__CommitRecord *commit = ledger->commits[i];
        if (commit->archival == PB__ARCHIVAL__ARCHIVED &&
            commit->condition == PB__CONDITION__GOOD && scrub_is_due(core, checked_ms(commit)))
            array_append(due.commits, due.count, commit);
    }
    if (due.count == 0)
        return;
    /* Any of them, so that one which keeps failing holds up no other. */
    const Pb__CommitRecord *commit = due.commits[(core_new_id(core) >> 1) % due.count];
    struct archive_scrub scrub = {*job, checkpoint_ref_of_copy(commit, true)};
    core->is_scrubbing_archive = true;
    archive_copy_check(core, job, commit, TASK_ARCHIVE_SCRUB, NULL, checked,
                       memory_copy(&scrub, sizeof scrub));
}
