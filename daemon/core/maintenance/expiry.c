/*
 * What is pinned stays, and so does what is in the archive. The newest of each series leaves its
 * record behind, so that a launch finds the job lost, and does not start afresh in silence.
 */
#include "daemon/core/maintenance/expiry.h"

#include <stdlib.h>
#include <syslog.h>

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/job_txn.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/core/state/wall_clock.h"
#include "daemon/model/change.h"
#include "daemon/model/history.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/settings.h"
#include "proto/protocol.h"

#define EXPIRED "it expired, since the job was abandoned"

struct expiry {
    struct job job;
    size_t count;
    bool has_more;
};

static bool is_abandoned(struct core *core, const struct job *job, const Pb__JobRecord *record)
{
    const struct tuning *tuning = &core->settings.tuning;
    /* Only its coordinator knows that it is not running, and only once workers could come back. */
    bool has_ended = (record->coordinator == core->settings.node || !record->coordinator ||
                      peer_is_gone(core, record->coordinator)) &&
                     !core_is_coordinating(core, job) &&
                     core->now.steady_ms - core->started.steady_ms >=
                         core->settings.failure_timeout_ms + tuning->repair_after_ms;
    return tuning->expire_after_ms && has_ended && !record->rebuilt &&
           wall_clock_has_passed(&core->wall_clock, history_last_active_ms(record),
                                 tuning->expire_after_ms);
}

/* A finished job keeps its series, and final states that are released go by keep-finished. */
static bool can_expire(const Pb__JobRecord *record, const Pb__CommitRecord *commit)
{
    bool is_final = commit_is_in(commit, FINAL_SERIES);
    return (is_final ? !record->clean_exit : !record->finished) && !commit->pinned &&
           !commit->pruned && commit->archival != PB__ARCHIVAL__ARCHIVING;
}

static bool is_last_of_its_series(const struct ledger *ledger, size_t place)
{
    const Pb__CommitRecord *commit = ledger->commits[place];
    for (size_t i = place + 1; i < ledger->count; i++)
        if (commit_is_in(ledger->commits[i], commit->checkpoint->series) &&
            ledger->commits[i]->stage == commit->stage)
            return false;
    return true;
}

static void leave_record(struct change *change, const Pb__CommitRecord *commit)
{
    Pb__CommitRecord record = *commit;
    record.pruned = true;
    record.n_holdings = record.bytes = 0;
    change_set_condition(change, &record, PB__CONDITION__REJECTED, EXPIRED);
}

static bool describe(struct core *core, void *owner, struct change *change)
{
    struct expiry *expiry = owner;
    const struct ledger *ledger = change->ledger;
    expiry->count = 0;
    if (!is_abandoned(core, &expiry->job, ledger->record))
        return false;
    /* It may have run until a moment ago, so its time starts now. */
    if (history_lacks_ending(ledger->record)) {
        history_guess_ending(change, ledger->record->coordinator != core->settings.node,
                             core->now.unix_ms, 0);
        return true;
    }
    for (size_t i = 0; i < ledger->count && change_has_room(change); i++) {
        const Pb__CommitRecord *commit = ledger->commits[i];
        if (!can_expire(ledger->record, commit))
            continue;
        if (commit->archival == PB__ARCHIVAL__UNARCHIVED && is_last_of_its_series(ledger, i))
            leave_record(change, commit);
        else
            change_prune(change, commit);
        expiry->count++;
    }
    expiry->has_more = !change_has_room(change);
    return expiry->count > 0;
}

static void expired(struct core *core, void *owner, const struct ledger *ledger,
                    const struct error *error)
{
    (void)error;
    struct expiry *expiry = owner;
    if (ledger && expiry->count) {
        emit_log(core, LOG_NOTICE, &expiry->job,
                 "has not run for longer than expire-after: removed %zu checkpoints from the nodes",
                 expiry->count);
        core->counters.expired_jobs += !expiry->has_more;
        local_job_reconcile_soon(core, &expiry->job);
    }
    free(expiry);
}

void expiry_review(struct core *core, const struct local_job *local_job,
                   const struct ledger *ledger)
{
    static const struct job_txn job_txn = {describe, expired};
    size_t first = 0;
    while (first < ledger->count && !can_expire(ledger->record, ledger->commits[first]))
        first++;
    if (first == ledger->count || !is_abandoned(core, &local_job->job, ledger->record))
        return;
    struct expiry *expiry = memory_new(struct expiry);
    expiry->job = local_job->job;
    job_txn_run(core, &local_job->job, &job_txn, expiry);
}
