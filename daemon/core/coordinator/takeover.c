/*
 * Read the ledger; ask the coordinator of the current attempt to yield; read again, since it may
 * have committed more; swap in the next attempt number. Asking is a courtesy, which spares a live
 * launch and lets a dead one's last save finish. Safety rests on the swap alone, so a coordinator
 * that does not answer is skipped, and a swap that loses a race starts again from the top.
 *
 * An operator's edit has no launch to put in its place, and may delete all. So it is refused while
 * the last launch may only be waiting for a daemon.
 */
#include "daemon/core/coordinator/takeover.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/announce.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/coordinator/advance.h"
#include "daemon/core/coordinator/rendezvous.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/read_ledger.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/history.h"
#include "daemon/model/job_table.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"
#include "daemon/model/run.h"

struct takeover {
    struct list in_core, in_job;
    uint64_t id;
    struct job job;
    uint64_t session;
    Pb__JoinRequest *chief;
    struct ledger ledger;
    uint64_t yielded; /* the last attempt that was asked, and gave way */
    bool asking;
    Pb__YieldAnswer *answer; /* of that one, or NULL if it did not answer */
    int64_t heard_ms, asked_ms;
};

static void reload(struct core *core, struct takeover *takeover);

static void free_takeover(struct core *core, struct takeover *takeover)
{
    job_table_remove(&core->takeovers_by_job, &takeover->job, &takeover->in_job);
    list_remove(&takeover->in_core);
    ledger_clear(&takeover->ledger);
    message_free(takeover->chief);
    message_free(takeover->answer);
    free(takeover);
}

static void answer_and_free(struct core *core, struct takeover *takeover, const struct error *error)
{
    Pb__Answer answer = MESSAGE(answer, .session = takeover->session, .failure = WIRE_ERROR(error));
    emit_to_peer(core, core->settings.node, &takeover->job, 0, PEER(ANSWER, answer, &answer));
    free_takeover(core, takeover);
}

static void swapped(struct core *core, struct query *query)
{
    struct takeover *takeover = query->owner;
    if (query->error.code == ERROR_FENCED) {
        reload(core, takeover);
    } else if (query->error.code) {
        answer_and_free(core, takeover, &query->error);
    } else if (takeover->chief) {
        announce_swap(core, &takeover->job, &takeover->ledger, query, false);
        rendezvous_begin(
            core, attempt_new(core, &takeover->job, &takeover->ledger, takeover->chief->join),
            takeover->chief);
        free_takeover(core, takeover);
    } else {
        announce_swap(core, &takeover->job, &takeover->ledger, query, false);
        answer_and_free(core, takeover, NULL);
    }
}

static void settle_last_launch(const struct core *core, const struct takeover *takeover,
                               struct change *change)
{
    const Pb__JobRecord *record = &change->record;
    bool goes_on = takeover->chief && takeover->chief->join->resume;
    /* With an archive, an ending would have been in the index. */
    if (core->settings.archive && history_lost_ending(record))
        history_guess_ending(change, true, core->now.unix_ms, 0);
    if (!goes_on && !history_lacks_ending(record))
        return;
    bool was_asked = takeover->yielded == record->attempt;
    const Pb__YieldAnswer *answer = was_asked ? takeover->answer : NULL;
    if (!goes_on && !(answer && answer->ending)) {
        history_guess_ending(
            change, was_asked && !answer, core->now.unix_ms,
            answer ? answer->last_seen_ms
                   : peer_last_seen_ms(core, record->coordinator, record->started_ms));
        return;
    }
    /* One that goes on may have been taken for ended. */
    Pb__PastLaunch *launch = history_change_launch(change, record->launch);
    if (launch) {
        launch->ending = goes_on ? NULL : answer->ending;
        launch->work = goes_on ? launch->work : answer->work;
    }
}

static void swap(struct core *core, struct takeover *takeover)
{
    struct change change;
    change_begin(&change, &takeover->job, &takeover->ledger);
    settle_last_launch(core, takeover, &change);
    /* A rebuild may have lowered the number, and this node tells its attempts apart by it. */
    do
        change.record.attempt++;
    while (attempt_find(core, &takeover->job, change.record.attempt));
    change.record.closed = !takeover->chief;
    change.record.coordinator = core->settings.node;
    change.record.coordinator_name = (char *)core->settings.node_name;
    if (!takeover->chief) {
        change.record.launch = 0;
    } else if (!takeover->chief->join->resume) {
        change.record.launch = core_new_id(core);
        change.record.removed = false;
        change.record.world_size = takeover->chief->join->world_size;
        change.record.started_ms = core->now.unix_ms;
        history_add_launch(&change, takeover->chief->join->scheduler_job, core->now.unix_ms);
        run_add_launch(&change, takeover->chief->join);
    }
    emit_query(core, change_finish(&change), swapped, takeover);
}

static bool must_have_ended(const struct takeover *takeover)
{
    return !takeover->chief && history_lacks_ending(takeover->ledger.record);
}

static void ask_to_yield(struct core *core, struct takeover *takeover)
{
    const Pb__JobRecord *record = takeover->ledger.record;
    Pb__Yield yield =
        MESSAGE(yield, .takeover = takeover->id, .started_ms = record->started_ms,
                .launch_id = takeover->chief ? takeover->chief->join->launch_id : "",
                .allocation = takeover->chief ? takeover->chief->join->allocation : NULL,
                .has_only_if_ended = true, .only_if_ended = must_have_ended(takeover));
    emit_to_peer(core, record->coordinator, &takeover->job, record->attempt,
                 PEER(YIELD, yield, &yield));
}

/* A job that has checkpoints is never refused for its user's number of jobs. */
static bool may_take_over(const struct core *core, const struct takeover *takeover,
                          struct error *error)
{
    if (!takeover->chief)
        return ledger_exists(&takeover->ledger, &takeover->job, error);
    const Pb__Join *join = takeover->chief->join;
    if (takeover->ledger.count == 0 && !join->resume && archive_is_foreign(core))
        return fail(error, ERROR_UNAVAILABLE,
                    "this job would start afresh, but the archive %s of node %s belongs to another "
                    "catalog, and may have its checkpoints; if that catalog was this cluster's, "
                    "run `epochctl rebuild`, and otherwise give this node the right archive",
                    core->settings.archive, core->settings.node_name);
    return record_accepts(takeover->ledger.record, join, error) &&
           (takeover->ledger.count || join->resume ||
            local_jobs_have_room(core, &takeover->job, error));
}

static bool must_ask(const struct takeover *takeover)
{
    const Pb__JobRecord *record = takeover->ledger.record;
    return record && record->coordinator && !record->closed && record->attempt != takeover->yielded;
}

static void ledger_read(struct core *core, void *owner, struct ledger *ledger,
                        const struct error *error)
{
    struct takeover *takeover = owner;
    struct error failure = *error;
    core->auto_rebuild.is_wanted |= ledger->is_damaged;
    ledger_take(&takeover->ledger, ledger);
    if (failure.code || !may_take_over(core, takeover, &failure)) {
        answer_and_free(core, takeover, &failure);
    } else if (must_ask(takeover)) {
        takeover->asking = true;
        takeover->heard_ms = takeover->asked_ms = core->now.steady_ms;
        ask_to_yield(core, takeover);
    } else {
        swap(core, takeover);
    }
}

static void reload(struct core *core, struct takeover *takeover)
{
    read_ledger(core, core->catalog, &takeover->job, ledger_read, takeover);
}

void takeover_begin(struct core *core, const struct job *job, uint64_t session,
                    const Pb__JoinRequest *chief)
{
    /* The session is about to be told so. */
    if (core->stopping)
        return;
    struct takeover *takeover = memory_new(struct takeover);
    takeover->id = ++core->last_serial;
    takeover->job = *job;
    takeover->session = session;
    takeover->chief = chief ? message_copy(chief) : NULL;
    list_append(&core->takeovers, &takeover->in_core);
    job_table_add(&core->takeovers_by_job, job, &takeover->in_job);
    reload(core, takeover);
}

static void take_over(struct core *core, struct takeover *takeover, const Pb__YieldAnswer *answer)
{
    message_free(takeover->answer);
    takeover->answer = answer ? message_copy(answer) : NULL;
    takeover->asking = false;
    takeover->yielded = takeover->ledger.record->attempt;
    reload(core, takeover);
}

static void stop_asking(struct core *core, struct takeover *takeover)
{
    const Pb__JobRecord *record = takeover->ledger.record;
    if (!must_have_ended(takeover) || !membership_find(core->membership, record->coordinator) ||
        peer_is_lost(core, record->coordinator)) {
        take_over(core, takeover, NULL);
        return;
    }
    struct error error;
    error_set(&error, ERROR_BUSY,
              "this job may still be running, since its chief's node %s does not answer; try "
              "again once that is back, or has been away for %g s",
              record->coordinator_name, (double)core->settings.tuning.repair_after_ms / 1000);
    answer_and_free(core, takeover, &error);
}

void takeover_answered(struct core *core, uint64_t attempt, const Pb__YieldAnswer *answer)
{
    list_each (struct takeover, takeover, &core->takeovers, in_core) {
        if (takeover->id != answer->takeover || !takeover->asking ||
            takeover->ledger.record->attempt != attempt)
            continue;
        struct error error;
        message_to_error(answer->failure, &error);
        takeover->heard_ms = core->now.steady_ms;
        if (error.code)
            answer_and_free(core, takeover, &error);
        else if (!answer->finishing)
            take_over(core, takeover, answer);
    }
}

static void tick(struct core *core, struct takeover *takeover)
{
    const Pb__JobRecord *record = takeover->ledger.record;
    int64_t now_ms = core->now.steady_ms;
    if (now_ms - takeover->heard_ms >= core->settings.failure_timeout_ms) {
        stop_asking(core, takeover);
    } else if (takeover->chief &&
               now_ms - takeover->asked_ms >= takeover->chief->join->timeout_ms) {
        struct error error;
        error_set(&error, ERROR_TIMEOUT,
                  "waited %g s for attempt %" PRIu64 " on node %s to commit what it was handed",
                  (double)takeover->chief->join->timeout_ms / 1000, record->attempt,
                  record->coordinator_name);
        answer_and_free(core, takeover, &error);
    } else {
        ask_to_yield(core, takeover);
    }
}

void takeovers_lose_node(struct core *core, uint64_t node)
{
    list_each (struct takeover, takeover, &core->takeovers, in_core)
        if (takeover->asking && takeover->ledger.record->coordinator == node)
            stop_asking(core, takeover);
}

void takeovers_tick(struct core *core)
{
    list_each (struct takeover, takeover, &core->takeovers, in_core)
        if (takeover->asking)
            tick(core, takeover);
}
