#include "daemon/core/coordinator/launch_end.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/job_txn.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/coordinator/barrier.h"
#include "daemon/core/coordinator/launch_work.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/history.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"

enum {
    /* A rank's error may follow from the death of another, whose news has further to come. */
    ERROR_HANDICAP_MS = 100,
    MAX_TRIES = 3,
};

static void note(struct attempt *attempt, struct launch_ending ending, const char *cause)
{
    attempt->ending = ending;
    text_copy(attempt->ending.cause, sizeof ending.cause, cause);
    text_clean(attempt->ending.cause);
}

void launch_end_note_stop(const struct core *core, struct attempt *attempt)
{
    if (!attempt->ending.kind)
        note(attempt, (struct launch_ending){ENDING_STOP, core->now.steady_ms},
             "it was asked to stop, by a signal, an operator or the program");
}

void launch_end_note_no_start(const struct core *core, struct attempt *attempt, const char *why)
{
    scoped_memory char *cause = memory_format("it did not start: %s", why);
    if (!attempt->ending.kind)
        note(attempt, (struct launch_ending){ENDING_NO_START, core->now.steady_ms}, cause);
}

/* If saves fail for want of another node, the first rank to give up is no worse than the rest. */
static enum culprit find_culprit(const struct core *core, const struct attempt *attempt)
{
    if (attempt->last_failure.code != ERROR_UNAVAILABLE)
        return CULPRIT_RANK;
    if (core->catalog_failed_ms > attempt->work.committed_ms)
        return CULPRIT_CATALOG;
    return attempt->lacked_copies_ms > attempt->work.committed_ms ? CULPRIT_LOST_NODE
                                                                  : CULPRIT_RANK;
}

void launch_end_note_error(const struct core *core, struct attempt *attempt,
                           const Pb__Presence *presence)
{
    uint32_t rank = presence->rank;
    attempt->ranks[rank].has_told_error = true;
    launch_end_note_faults(attempt);
    if (!*presence->error)
        launch_end_note_stop(core, attempt);
    scoped_memory char *cause =
        memory_format("%s failed: %s", rank_describe(attempt, rank).text, presence->error);
    int64_t since_ms = core->now.steady_ms - presence->silent_ms + ERROR_HANDICAP_MS;
    /* Saves that are queued may yet be committed, and would hide it. */
    enum culprit culprit = find_culprit(core, attempt);
    if (!attempt->ending.kind)
        note(attempt, (struct launch_ending){ENDING_FAULT, since_ms, rank, culprit}, cause);
}

/* NULL if nothing is wrong with it. */
static const char *fault_of(const struct rank *rank, bool stalls_count)
{
    switch (rank->presence) {
    case PB__PRESENCE__STATE__DIED:
        return rank->has_told_error ? NULL : "died";
    case PB__PRESENCE__STATE__SILENT:
        return "fell silent";
    case PB__PRESENCE__STATE__AWAY:
        return "was out of reach";
    default:
        return stalls_count && rank_is_stalled(rank) ? "had stalled" : NULL;
    }
}

/* In a long epoch all ranks stall, and then that explains nothing. */
static bool has_any_made_progress(const struct attempt *attempt)
{
    for (uint32_t i = 0; i < attempt->join->world_size; i++)
        if (!attempt->ranks[i].stalled)
            return true;
    return false;
}

static void note_earliest_fault(struct attempt *attempt)
{
    bool stalls_count = has_any_made_progress(attempt);
    struct launch_ending first = attempt->ending;
    const char *what = NULL;
    for (uint32_t i = 0; i < attempt->join->world_size; i++) {
        const struct rank *rank = &attempt->ranks[i];
        const char *fault = fault_of(rank, stalls_count);
        int64_t since_ms = rank_is_stalled(rank) ? rank->since_ms : rank->heard_ms;
        if (fault && (!first.kind || since_ms < first.since_ms)) {
            first = (struct launch_ending){ENDING_FAULT, since_ms, i};
            what = fault;
        }
    }
    if (!what)
        return;
    scoped_memory char *cause =
        memory_format("%s %s%s%s", rank_describe(attempt, first.rank).text, what,
                      attempt->last_failure.code ? "; before that, " : "",
                      attempt->last_failure.code ? attempt->last_failure.text : "");
    note(attempt, first, cause);
}

void launch_end_note_faults(struct attempt *attempt)
{
    if (!attempt->ending.kind)
        note_earliest_fault(attempt);
}

struct launch_end {
    struct list link;
    bool awaits_catalog;
    struct job job;
    uint64_t launch;
    Pb__Ending *ending;
    Pb__Work *work;
    unsigned tries;
};

static void free_launch_end(struct launch_end *launch_end)
{
    list_remove(&launch_end->link);
    message_free(launch_end->ending);
    message_free(launch_end->work);
    free(launch_end);
}

static bool describe(struct core *core, void *owner, struct change *change)
{
    const struct launch_end *launch_end = owner;
    /* Only an archive needs a new index for this: it may be all that the next launch has. */
    if (!core->settings.archive)
        change->record.sequence = change->ledger->record->sequence;
    Pb__PastLaunch *launch = history_change_launch(change, launch_end->launch);
    /* The next launch may have recorded it for us. */
    if (!launch || (launch->ending && message_equal(launch->ending, launch_end->ending)))
        return false;
    launch->ending = launch_end->ending;
    launch->work = launch_end->work;
    return true;
}

static void recorded(struct core *core, void *owner, const struct ledger *ledger,
                     const struct error *error)
{
    struct launch_end *launch_end = owner;
    if (ledger)
        local_job_reconcile_soon(core, &launch_end->job);
    if (error->code == ERROR_UNAVAILABLE && ++launch_end->tries < MAX_TRIES)
        launch_end->awaits_catalog = true;
    else
        free_launch_end(launch_end);
}

static const struct job_txn recording = {describe, recorded};

/* A stop whose save never came has cost as much as a crash. */
static bool has_failed(const struct attempt *attempt)
{
    const struct launch_ending *ending = &attempt->ending;
    if (ending->kind == ENDING_STOP)
        return attempt->work.committed_ms < ending->since_ms;
    return ending->kind != ENDING_UNKNOWN || attempt->last_failure.code;
}

static void complete_cause(struct attempt *attempt)
{
    char *cause = attempt->ending.cause;
    if (!attempt->ending.kind)
        text_copy(cause, sizeof attempt->ending.cause,
                  attempt->last_failure.code ? attempt->last_failure.text
                                             : "its workers closed it, and kept the backup");
    if (attempt->staged_loss && !strstr(cause, attempt->staged_loss))
        text_append(cause, sizeof attempt->ending.cause, "; %s", attempt->staged_loss);
    text_clean(cause);
}

/* The others may run on after a rank's fault. But one whose node went has not said how far it got.
 */
static uint64_t count_steps(const struct attempt *attempt)
{
    const struct rank *first = &attempt->ranks[attempt->ending.rank];
    if (attempt->ending.kind == ENDING_FAULT && first->presence != PB__PRESENCE__STATE__AWAY)
        return first->steps;
    uint64_t steps = 0;
    for (uint32_t i = 0; i < attempt->join->world_size; i++)
        steps = MAX(steps, attempt->ranks[i].steps);
    return steps;
}

/* NULL if the catalog is in etcd. */
static char *name_catalogs_node(const struct core *core)
{
    for (size_t i = 0; i < core->membership->count; i++) {
        const Pb__NodeRecord *record = core->membership->ring[i]->record;
        if (record->hosts_catalog && record->mode != PB__NODE_MODE__GONE)
            return record->name;
    }
    return NULL;
}

/* NULL if none is down. */
static char *name_last_lost_node(const struct core *core)
{
    const struct peer *last = peer_find_last_down(core);
    return last ? last->record->name : NULL;
}

static Pb__Ending describe_ending(const struct core *core, struct attempt *attempt)
{
    const Pb__JobRecord *record = attempt->ledger.record;
    Pb__Ending ending = MESSAGE(ending, .at_ms = core->now.unix_ms, .attempt = attempt->number,
                                .has_stopped_ms = true, .stopped_ms = core->now.unix_ms);
    /* A node that has gone takes seconds to notice, and its peers' errors may come sooner. */
    if (attempt->ending.kind == ENDING_FAULT)
        note_earliest_fault(attempt);
    ending.steps = count_steps(attempt);
    ending.has_steps = ending.steps > 0;
    if (record_was_finished_by(record, record->launch))
        return ending;
    if (attempt->ending.kind == ENDING_FAULT) {
        const struct rank *rank = &attempt->ranks[attempt->ending.rank];
        ending.stopped_ms = MIN(ending.at_ms, core_to_unix_ms(core, attempt->ending.since_ms));
        ending.node = rank->pid ? attempt->members[rank->member]->name : NULL;
    }
    enum culprit culprit =
        attempt->ending.kind ? attempt->ending.culprit : find_culprit(core, attempt);
    if (culprit != CULPRIT_RANK)
        ending.node =
            culprit == CULPRIT_CATALOG ? name_catalogs_node(core) : name_last_lost_node(core);
    complete_cause(attempt);
    ending.cause = attempt->ending.cause;
    ending.staged_loss = attempt->staged_loss;
    ending.has_failed = ending.failed = has_failed(attempt);
    return ending;
}

void launch_end_record(struct core *core, struct attempt *attempt)
{
    if (attempt->ending.is_recorded || (!attempt->gone && !attempt->ending.kind))
        return;
    Pb__Ending ending = describe_ending(core, attempt);
    Pb__Work work = launch_work_describe(&attempt->work);
    attempt->ending.is_recorded = true;
    struct launch_end *launch_end = memory_new(struct launch_end);
    *launch_end = (struct launch_end){.job = attempt->job,
                                      .launch = attempt->ledger.record->launch,
                                      .ending = message_copy(&ending),
                                      .work = message_copy(&work)};
    list_append(&core->unrecorded_ends, &launch_end->link);
    job_txn_run(core, &attempt->job, &recording, launch_end);
}

void launch_end_tell(const struct core *core, const struct job *job, uint64_t attempt,
                     Pb__YieldAnswer *answer)
{
    list_each (struct launch_end, launch_end, &core->unrecorded_ends, link) {
        if (launch_end->ending->attempt == attempt && job_equal(&launch_end->job, job)) {
            answer->ending = launch_end->ending;
            answer->work = launch_end->work;
        }
    }
}

bool launch_ends_are_under_way(const struct core *core)
{
    list_each (struct launch_end, launch_end, &core->unrecorded_ends, link)
        if (!launch_end->awaits_catalog)
            return true;
    return false;
}

void launch_ends_tick(struct core *core)
{
    if (core->stopping || core->membership->problem.code ||
        core->now.steady_ms - core->catalog_failed_ms < IDLE_TICK_MS)
        return;
    list_each (struct launch_end, launch_end, &core->unrecorded_ends, link) {
        if (launch_end->awaits_catalog)
            job_txn_run(core, &launch_end->job, &recording, launch_end);
        launch_end->awaits_catalog = false;
    }
}

void launch_ends_free(struct core *core)
{
    list_each (struct launch_end, launch_end, &core->unrecorded_ends, link)
        free_launch_end(launch_end);
}
