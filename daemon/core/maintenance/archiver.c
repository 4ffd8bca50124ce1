/*
 * One pass brings the archive's index up to date and removes what has gone; records that one
 * checkpoint is being archived, which keeps it from pruning; tells the archive so, for a rebuild
 * to find it; has its holders copy it; and records that it is there, dropping those beyond the
 * archive's keep count. A slow archive skips checkpoints, and a stuck one keeps one from being
 * pruned. Nothing waits for either.
 */
#include "daemon/core/maintenance/archiver.h"

#include <inttypes.h>
#include <stdlib.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/bitset.h"
#include "daemon/base/memory.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/job_txn.h"
#include "daemon/core/maintenance/archive_loss.h"
#include "daemon/core/maintenance/maintainer.h"
#include "daemon/core/replica/archive_copy.h"
#include "daemon/core/replica/gc.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/copies.h"
#include "daemon/model/index.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/retention.h"
#include "proto/protocol.h"

enum {
    /* Whatever the policy, a restore from the archive has one to fall back on. */
    LEAST_KEPT_OF_ALL = 2
};

struct pass {
    struct local_job *local_job;
    uint64_t sequence, label;
    bool has_candidate;
    uint64_t id;
    Pb__CommitRecord *commit;

    struct error error;
};

static struct bitset find_long_term(const struct ledger *ledger, const struct commit_list *series,
                                    const char *name)
{
    return retention_long_term(series, record_series(ledger->record, name)->policy);
}

/* Whether the archive has it for as long as its policy keeps it. */
static bool follows_policy(const struct core *core, const Pb__CommitRecord *commit)
{
    return core->settings.tuning.archive_keep == ARCHIVE_KEEP_ALL && !commit->pruned;
}

/* The newest that the archive should have, and lacks. */
static const Pb__CommitRecord *candidate_in(const struct core *core, const struct ledger *ledger,
                                            const char *name)
{
    SCOPED(commit_list_clear) struct commit_list series = ledger_series(ledger, name);
    SCOPED(bitset_clear) struct bitset long_term = find_long_term(ledger, &series, name);
    const Pb__CommitRecord *newest = ledger_newest_good(ledger, name);
    for (size_t i = series.count; i-- > 0;) {
        const Pb__CommitRecord *commit = series.commits[i];
        if ((commit == newest || bitset_has(&long_term, i) || follows_policy(core, commit)) &&
            commit->condition == PB__CONDITION__GOOD && commit->archival != PB__ARCHIVAL__ARCHIVED)
            return commit;
    }
    return NULL;
}

/* The series take turns, so that a busy one cannot keep the others out. */
static const Pb__CommitRecord *candidate(const struct core *core, const struct ledger *ledger,
                                         size_t turn)
{
    const Pb__JobRecord *record = ledger->record;
    const Pb__CommitRecord *found = candidate_in(core, ledger, FINAL_SERIES);
    if (!found)
        found = candidate_in(core, ledger, PINNED_SERIES);
    for (size_t i = 0; i < record->n_series && !found; i++)
        found = candidate_in(core, ledger, record->series[(turn + i) % record->n_series]->name);
    return found;
}

static void end(struct core *core, struct pass *pass, bool succeeded)
{
    if (pass->error.code && !core->winding_down)
        emit_log(core, LOG_WARNING, &pass->local_job->job, "cannot archive: %s", pass->error.text);
    core->counters.failed_archivings += pass->error.code != ERROR_NONE;
    pass->local_job->archiving = false;
    if (succeeded || pass->local_job->archive_again)
        local_job_reconcile_soon(core, &pass->local_job->job);
    else if (pass->error.code)
        local_job_retry(core, pass->local_job);
    message_free(pass->commit);
    free(pass);
}

static bool describe_arrival(struct core *core, void *owner, struct change *change)
{
    const struct pass *pass = owner;
    const struct ledger *ledger = change->ledger;
    const Pb__CommitRecord *arrived = ledger_find(ledger, pass->id);
    /* Another maintainer may have given it up, and taken it up again. */
    if (!arrived || arrived->archival != PB__ARCHIVAL__ARCHIVING ||
        arrived->generation != pass->commit->generation ||
        pass->label != core->membership->archive_label)
        return false;
    Pb__CommitRecord stamped = *arrived;
    stamped.has_archive_checked_ms = true;
    stamped.archive_checked_ms = core->now.unix_ms;
    change_set_archival(change, &stamped, PB__ARCHIVAL__ARCHIVED);

    const char *name = arrived->checkpoint->series;
    SCOPED(commit_list_clear) struct commit_list series = ledger_series(ledger, name);
    SCOPED(bitset_clear) struct bitset long_term = find_long_term(ledger, &series, name);
    uint32_t keep = core->settings.tuning.archive_keep;
    if (keep == ARCHIVE_KEEP_ALL)
        keep = LEAST_KEPT_OF_ALL;
    uint32_t good = 0;
    for (size_t i = series.count; i-- > 0 && change_has_room(change);) {
        const Pb__CommitRecord *commit = series.commits[i];
        if (commit != arrived && commit->archival != PB__ARCHIVAL__ARCHIVED)
            continue;
        if (commit != arrived && good >= keep && !bitset_has(&long_term, i) &&
            !follows_policy(core, commit))
            change_set_archival(change, commit, PB__ARCHIVAL__UNARCHIVED);
        good += commit->condition == PB__CONDITION__GOOD;
    }
    return true;
}

static void arrival_recorded(struct core *core, void *owner, const struct ledger *ledger,
                             const struct error *error)
{
    (void)error;
    struct pass *pass = owner;
    if (ledger) {
        emit_log(core, LOG_INFO, &pass->local_job->job, "archived checkpoint %" PRIu64, pass->id);
        core->counters.archived_checkpoints++;
    }
    end(core, pass, ledger != NULL);
}

static void uploaded(struct core *core, void *owner, const struct error *error)
{
    static const struct job_txn arrival = {describe_arrival, arrival_recorded};
    struct pass *pass = owner;
    pass->error = *error;
    if (error->code)
        end(core, pass, false);
    else
        job_txn_run(core, &pass->local_job->job, &arrival, pass);
}

static void intent_indexed(struct core *core, void *owner, const struct gc_result *result)
{
    struct pass *pass = owner;
    pass->error = *result->error;
    if (pass->error.code || core->winding_down) {
        end(core, pass, false);
        return;
    }
    SCOPED(numbers_clear) struct numbers parts = commit_parts(pass->commit);
    archive_copy_upload(core, &pass->local_job->job, pass->commit, &parts, uploaded, pass);
}

static void intent_recorded(struct core *core, void *owner, const struct ledger *ledger,
                            const struct error *error)
{
    (void)error;
    struct pass *pass = owner;
    const Pb__CommitRecord *commit = ledger ? ledger_find(ledger, pass->id) : NULL;
    if (!commit || core->winding_down) {
        end(core, pass, false);
        return;
    }
    pass->commit = message_copy(commit);
    gc_begin(core, &pass->local_job->job, index_of(ledger), true, NULL, intent_indexed, pass);
}

static bool describe_intent(struct core *core, void *owner, struct change *change)
{
    struct pass *pass = owner;
    const struct ledger *ledger = change->ledger;
    const Pb__CommitRecord *chosen = candidate(core, ledger, pass->local_job->archive_turn++);
    pass->id = chosen ? chosen->checkpoint->id : 0;
    if (!chosen || chosen->archival == PB__ARCHIVAL__ARCHIVING)
        return false;
    for (size_t i = 0; i < ledger->count; i++)
        if (ledger->commits[i]->archival == PB__ARCHIVAL__ARCHIVING)
            change_set_archival(change, ledger->commits[i], PB__ARCHIVAL__UNARCHIVED);
    change_set_archival(change, chosen, PB__ARCHIVAL__ARCHIVING);
    return true;
}

static void collected(struct core *core, void *owner, const struct gc_result *result)
{
    static const struct job_txn intent = {describe_intent, intent_recorded};
    const struct error *error = result->error;
    struct pass *pass = owner;
    pass->error = *error;
    if (!error->code) {
        pass->local_job->archived_sequence = pass->sequence;
        archive_loss_review(core, pass->local_job, result->index, result->scan);
    }
    if (!error->code && !pass->has_candidate)
        emit_log(core, LOG_DEBUG, &pass->local_job->job, "the archive is up to date");
    if (!error->code && pass->has_candidate && !core->winding_down)
        job_txn_run(core, &pass->local_job->job, &intent, pass);
    else
        end(core, pass, !error->code);
}

/* Whether the archive has become ready since the local job last asked. It may be another one. */
static bool notice_recovery(const struct core *core, struct local_job *local_job)
{
    uint64_t known = local_job->archive_recoveries;
    local_job->archive_recoveries = archive_recoveries(core);
    return known != local_job->archive_recoveries;
}

void archiver_review(struct core *core, struct local_job *local_job, const struct ledger *ledger)
{
    const Pb__JobRecord *record = ledger->record;
    local_job->archive_again = local_job->archiving;
    if (local_job->archiving || !archive_is_ready(core))
        return;
    if (notice_recovery(core, local_job))
        local_job->archived_sequence = 0;
    /* While the sequence stands still, the archive's index could not follow. */
    bool has_candidate = candidate(core, ledger, 0) && !record->rebuilt;
    bool is_scan_due = ledger->count && core->now.steady_ms - local_job->archive_scanned_ms >=
                                            core->settings.tuning.repair_after_ms;
    if (!has_candidate && !is_scan_due && local_job->archived_sequence == record->sequence)
        return;
    local_job->archiving = true;
    local_job->archive_scanned_ms = core->now.steady_ms;
    struct pass *pass = memory_new(struct pass);
    *pass = (struct pass){.local_job = local_job,
                          .sequence = record->sequence,
                          .label = core->membership->archive_label,
                          .has_candidate = has_candidate};
    gc_begin(core, &local_job->job, index_of(ledger), true, NULL, collected, pass);
}

bool archiver_needs_maintainer(const struct core *core, struct local_job *local_job)
{
    return archive_is_ready(core) && notice_recovery(core, local_job);
}

const Pb__CommitRecord *archiver_next(const struct core *core, const struct ledger *ledger)
{
    return ledger->record && !ledger->record->rebuilt ? candidate(core, ledger, 0) : NULL;
}

Pb__ArchiveLag archiver_lag(const struct core *core, const struct ledger *ledger)
{
    if (!core->settings.archive || !candidate(core, ledger, 0))
        return PB__ARCHIVE_LAG__UP_TO_DATE;
    return ledger->record->rebuilt ? PB__ARCHIVE_LAG__UNTIL_NEXT_CHANGE : PB__ARCHIVE_LAG__BEHIND;
}

bool archiver_owes_index(struct core *core, const struct ledger *ledger)
{
    const Pb__JobRecord *record = ledger->record;
    if (core->settings.tuning.archive_keep != ARCHIVE_KEEP_ALL || !record || record->rebuilt ||
        maintainer_of(core, ledger) != core->settings.node)
        return false;
    struct job job;
    job_init(&job, record->uid, record->name);
    return local_job_open(core, &job)->archived_sequence != record->sequence;
}
