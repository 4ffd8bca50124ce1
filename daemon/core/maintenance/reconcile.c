/*
 * A node reconciles each of its jobs at start, at each join, when a node that matters to the job
 * changes, and every `repair-after`. That makes up for any message that it has missed.
 *
 * 1. List the job's directories on this node.
 * 2. Read the job's record. It comes second, so that it has all that was committed when they were
 *    seen. If this node's excerpt is of that record, that stands in for the ledger. Otherwise, and
 *    on the maintainer, and for parts that are missing or not listed, read the ledger.
 * 3. See to this node's own copies: fetch what is missing, give up what a drain has moved, and
 *    begin the scrub of those that are due.
 * 4. On the job's maintainer only: let the job expire, make the copies that other nodes lack,
 *    record what is lost, and feed the archive.
 * 5. Have replica/gc.c store the index, and remove what that does not list.
 *
 * The maintainer is the job's last coordinator, or else the first of its holders that is up. Nodes
 * that disagree on who that is only do some work twice.
 *
 * If the disk or the catalog fails, nothing is changed, and the next reconcile tries again. If this
 * node's index is ahead of the record, the catalog is an old copy: nothing is removed, and the node
 * asks for a rebuild. Steps 3 and 4 only begin their work, and each failure there is left to the
 * next reconcile too.
 */
#include "daemon/core/maintenance/reconcile.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/announce.h"
#include "daemon/core/cluster/job_txn.h"
#include "daemon/core/cluster/registration.h"
#include "daemon/core/cluster/summary.h"
#include "daemon/core/cluster/trust.h"
#include "daemon/core/maintenance/archive_scrub.h"
#include "daemon/core/maintenance/archiver.h"
#include "daemon/core/maintenance/expiry.h"
#include "daemon/core/maintenance/maintainer.h"
#include "daemon/core/maintenance/orphans.h"
#include "daemon/core/maintenance/outage.h"
#include "daemon/core/maintenance/own_copies.h"
#include "daemon/core/maintenance/repair.h"
#include "daemon/core/maintenance/scrub.h"
#include "daemon/core/maintenance/unlisted_copies.h"
#include "daemon/core/replica/damage.h"
#include "daemon/core/replica/final_states.h"
#include "daemon/core/replica/local_index.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/read_ledger.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/excerpt.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"
#include "daemon/model/task.h"

static bool has_ended(struct core *core, const struct job *job, const Pb__JobRecord *record)
{
    return record->coordinator == core->settings.node && !record->closed &&
           !core_is_coordinating(core, job);
}

static bool describe_closing(struct core *core, void *job, struct change *change)
{
    change->record.closed = true;
    return has_ended(core, job, change->ledger->record);
}

static void closed(struct core *core, void *job, const struct ledger *ledger,
                   const struct error *error)
{
    (void)error;
    if (ledger) {
        SCOPED(nodes_clear) struct nodes concerned = {0};
        nodes_add(&concerned, core->settings.node);
        ledger_add_holders(ledger, &concerned);
        announce_reconcile(core, job, &concerned);
    }
    free(job);
}

/* A commit may still be on its way to the catalog, so only a swap can rule it out. */
static void close_ended_attempt(struct core *core, const struct local_job *local_job,
                                const Pb__JobRecord *record)
{
    static const struct job_txn closing = {describe_closing, closed};
    bool unfinished = false;
    for (size_t i = 0; i < local_job->scan.count; i++)
        unfinished |= record_may_yet_commit(record, local_job->scan.found[i].ref);
    if (unfinished && has_ended(core, &local_job->job, record))
        job_txn_run(core, &local_job->job, &closing,
                    memory_copy(&local_job->job, sizeof local_job->job));
}

static void maintain(struct core *core, struct local_job *local_job, const struct ledger *ledger)
{
    local_job->summary = summary_of(ledger);
    expiry_review(core, local_job, ledger);
    repair_review(core, local_job, ledger);
    damage_review(core, &local_job->job, ledger);
    archiver_review(core, local_job, ledger);
    archive_scrub_review(core, &local_job->job, ledger);
}

/* It may not know that it is the maintainer, as after a launch that never formed. */
static void remind(struct core *core, struct local_job *local_job, uint64_t maintainer,
                   bool has_ledger)
{
    if (archiver_needs_maintainer(core, local_job))
        announce_reconcile(core, &local_job->job, &(struct nodes){&maintainer, 1});
    else if (has_ledger ||
             nodes_contain(&local_job->index.excerpt.first_holders, core->settings.node))
        emit_to_peer(core, maintainer, &local_job->job, 0, PEER(REMINDER, reminder, EMPTY_MESSAGE));
}

/* The maintainer has to do with all holders, and any other node with those that may become it. */
static void note_concerns(const struct core *core, struct local_job *local_job,
                          const struct ledger *ledger)
{
    const struct nodes *first_holders = &local_job->index.excerpt.first_holders;
    nodes_clear(&local_job->concerns);
    nodes_add(&local_job->concerns, ledger->record->coordinator);
    for (size_t i = 0; i < first_holders->count; i++)
        nodes_add(&local_job->concerns, first_holders->items[i]);
    if (local_job->is_maintainer)
        ledger_add_holders(ledger, &local_job->concerns);
    local_job->is_settled = !local_job->has_heard &&
                            !own_copies_are_missing(core, local_job, ledger) &&
                            (!local_job->is_maintainer || repair_is_needless(core, ledger));
}

/* Returns whether this node must go on reconciling the job even if it holds none of it. */
static bool review(struct core *core, struct local_job *local_job, const struct ledger *ledger)
{
    if (core->stopping)
        return true;
    const struct excerpt *excerpt = &local_job->index.excerpt;
    bool has_ledger = ledger != &excerpt->ledger;
    own_copies_review(core, local_job, ledger);
    if (has_ledger)
        unlisted_copies_review(core, local_job, ledger);
    close_ended_attempt(core, local_job, ledger->record);
    outage_review(core, local_job, ledger->record);
    scrub_review(core, local_job, ledger);

    summary_clear(&local_job->summary);
    uint64_t maintainer =
        has_ledger ? maintainer_of(core, ledger) : maintainer_by_excerpt(core, excerpt);
    local_job->is_maintainer = maintainer == core->settings.node;
    final_states_review(core, &local_job->job, ledger, local_job->is_maintainer);
    if (local_job->is_maintainer)
        maintain(core, local_job, ledger);
    else if (list_is_empty(&local_job->waiters))
        remind(core, local_job, maintainer, has_ledger);
    note_concerns(core, local_job, ledger);
    /* The metrics show a crash loop, even of a job that has never saved. */
    bool is_shown = local_job->summary.attempt &&
                    local_job->summary.last_active_ms > core->now.unix_ms - LIMIT_CRASH_LOOP_MS;
    /* No other node knows of an orphan, and the archive may be away just now. */
    return local_job->archiving || local_job->repairing || (is_shown && !ledger->count) ||
           (local_job->is_maintainer && orphans_exist(core, ledger)) ||
           (ledger->count > 0 && ledger->record->coordinator == core->settings.node);
}

/* With the ledger, or this node's excerpt of it. It is NULL if there is nothing to act on. */
static void conclude(struct core *core, struct local_job *local_job, const struct ledger *ledger,
                     const struct error *error)
{
    if (ledger) {
        text_copy(local_job->job.name, sizeof local_job->job.name, ledger->record->name);
        local_job->is_unused &= !review(core, local_job, ledger);
        local_index_start_over(&local_job->index);
    }
    local_job->is_unused &= !error->code && local_job->scan.count == 0;
    local_job_reconciled(core, local_job, error);
}

/* `record` may be NULL. */
static bool check_record(struct core *core, const struct local_job *local_job,
                         const Pb__JobRecord *record, struct error *error)
{
    if (local_job->scan.index_sequence > (record ? record->sequence : 0))
        registration_require_rebuild(core);
    return trust_check(core, error) == TRUST_GIVEN;
}

static void ledger_read(struct core *core, void *owner, struct ledger *ledger,
                        const struct error *error)
{
    struct local_job *local_job = owner;
    struct error failure = *error;
    core->auto_rebuild.is_wanted |= ledger->is_damaged;
    if (failure.code || !check_record(core, local_job, ledger->record, &failure) ||
        !ledger->record) {
        conclude(core, local_job, NULL, &failure);
        return;
    }
    /* An announcement may have overtaken the catalog's answer. */
    if (!local_job->has_heard || excerpt_is_behind(&local_job->index.excerpt, ledger->catalog,
                                                   ledger->record, ledger->revision))
        local_index_take(&local_job->index, ledger, core->settings.node);
    if (!local_job->wants_reconcile)
        local_job->awaited_revision = REVISION_NONE;
    conclude(core, local_job, ledger, &failure);
}

static bool needs_ledger(struct core *core, const struct local_job *local_job)
{
    const struct excerpt *excerpt = &local_job->index.excerpt;
    return !excerpt->ledger.record || excerpt->ledger.catalog != core->catalog ||
           excerpt->ledger.revision < local_job->awaited_revision ||
           maintainer_by_excerpt(core, excerpt) == core->settings.node ||
           own_copies_are_missing(core, local_job, &excerpt->ledger) ||
           unlisted_copies_exist(core, local_job, &excerpt->ledger);
}

/* All nodes of a launch get here at once. A new one is sent its excerpt when all have joined. */
static bool may_read_ledger(const struct core *core, const struct local_job *local_job)
{
    bool is_new = local_job->scan.count == 0 && !local_job->index.excerpt.ledger.record &&
                  !local_job->awaited_revision;
    return !local_job->is_check && !(is_new && local_job_has_workers(core, local_job));
}

/* Only the ledger can show that there is nothing to look after, such as an orphan. */
static void put_off(struct core *core, struct local_job *local_job)
{
    local_job->is_unused = false;
    if (local_job->scan.count > 0 || local_job->is_maintainer || local_job->awaited_revision)
        local_job_retry(core, local_job);
    conclude(core, local_job, NULL, &(struct error){0});
}

static void follow_record(struct core *core, struct local_job *local_job,
                          const Pb__JobRecord *record, int64_t revision)
{
    const struct excerpt *excerpt = &local_job->index.excerpt;
    bool would_do = record && !needs_ledger(core, local_job);
    bool is_behind = would_do && excerpt_is_behind(excerpt, core->catalog, record, revision);
    if (would_do && !is_behind &&
        (local_job->has_heard || excerpt_is_at(excerpt, core->catalog, record, revision))) {
        local_job->awaited_revision = REVISION_NONE;
        conclude(core, local_job, &excerpt->ledger, &(struct error){0});
    } else if (!may_read_ledger(core, local_job)) {
        put_off(core, local_job);
    } else if (is_behind && list_is_empty(&local_job->waiters)) {
        /* That change may be on its way here. */
        local_job->awaited_revision = revision;
        put_off(core, local_job);
    } else {
        read_ledger(core, core->catalog, &local_job->job, ledger_read, local_job);
    }
}

static void record_read(struct core *core, struct query *query)
{
    struct local_job *local_job = query->owner;
    struct error failure = query->error;
    Pb__JobRecord *record = query->row_count ? ledger_read_record(&query->rows[0], &failure) : NULL;
    /* Only the ledger tells whether a rebuild would mend it. */
    if (query->row_count && !record)
        read_ledger(core, core->catalog, &local_job->job, ledger_read, local_job);
    else if (failure.code || !check_record(core, local_job, record, &failure))
        conclude(core, local_job, NULL, &failure);
    else
        follow_record(core, local_job, record, query_found_revision(query));
    message_free(record);
}

static void scanned(struct core *core, struct task *task)
{
    struct local_job *local_job = task->owner;
    local_job->scan = task->scan;
    task->scan = (struct scan){0};
    if (task->error.code) {
        conclude(core, local_job, NULL, &task->error);
    } else if (may_read_ledger(core, local_job) && needs_ledger(core, local_job)) {
        read_ledger(core, core->catalog, &local_job->job, ledger_read, local_job);
    } else {
        struct query *query = ledger_watch_record(core->catalog, &local_job->job);
        query->revision = REVISION_UNSEEN;
        emit_query(core, query, record_read, local_job);
    }
}

void reconcile_begin(struct core *core, struct local_job *local_job)
{
    emit_task(core, TASK_SCAN_JOB, &local_job->job, scanned, local_job)->scan.with_parts = true;
}
