/*
 * Two nodes can know that time: the coordinator's own, once it is back, and one that had a link to
 * it. The next launch may have come first, from a node that could only estimate.
 */
#include "daemon/core/maintenance/outage.h"

#include <stdlib.h>

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/job_txn.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/history.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

/* No other node can tell that from a broken link. */
static bool went_with_last_daemon(const struct core *core, const struct job *job,
                                  const Pb__JobRecord *record)
{
    return record->coordinator == core->settings.node && history_lacks_ending(record) &&
           peer_last_seen_ms(core, record->coordinator, record->started_ms) &&
           !core_is_coordinating(core, job);
}

static const Pb__PastLaunch *find_estimate(const struct core *core, const Pb__JobRecord *record)
{
    for (size_t i = 0; i < record->n_launches; i++) {
        const Pb__PastLaunch *launch = record->launches[i];
        if (launch->ending && launch->ending->is_estimate &&
            peer_last_seen_ms(core, launch->coordinator, launch->started_ms))
            return launch;
    }
    return NULL;
}

static bool describe(struct core *core, void *job, struct change *change)
{
    const Pb__JobRecord *record = change->ledger->record;
    const Pb__PastLaunch *launch = find_estimate(core, record);
    /* No node needs a new index for this. */
    change->record.sequence = record->sequence;
    if (launch) {
        history_correct_ending(change, launch,
                               peer_last_seen_ms(core, launch->coordinator, launch->started_ms));
        return true;
    }
    if (core_may_get_workers_back(core) || !went_with_last_daemon(core, job, record))
        return false;
    history_guess_ending(change, false, core->now.unix_ms,
                         peer_last_seen_ms(core, record->coordinator, record->started_ms));
    return true;
}

static void recorded(struct core *core, void *job, const struct ledger *ledger,
                     const struct error *error)
{
    (void)core;
    (void)ledger;
    (void)error;
    free(job);
}

void outage_review(struct core *core, struct local_job *local_job, const Pb__JobRecord *record)
{
    static const struct job_txn job_txn = {describe, recorded};
    const Pb__PastLaunch *launch = find_estimate(core, record);
    /* Thousands of nodes may have seen it, and one is enough. */
    bool may_correct =
        launch && (launch->coordinator == core->settings.node ||
                   nodes_contain(&local_job->index.excerpt.first_holders, core->settings.node));
    bool has_ended = went_with_last_daemon(core, &local_job->job, record);
    if (has_ended && core_may_get_workers_back(core))
        local_job_retry(core, local_job);
    if (may_correct || (has_ended && !core_may_get_workers_back(core)))
        job_txn_run(core, &local_job->job, &job_txn,
                    memory_copy(&local_job->job, sizeof local_job->job));
}
