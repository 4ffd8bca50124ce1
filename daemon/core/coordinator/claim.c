/*
 * Read the ledger; ask the coordinator of the current attempt to yield; read again, since it may
 * have committed more; swap in the next attempt number. Asking is a courtesy, which spares a live
 * launch and lets a dead one's last save finish. Safety rests on the swap alone, so a coordinator
 * that does not answer is passed over, and a swap that loses a race starts again from the top.
 */
#include "daemon/core/coordinator/claim.h"

#include <inttypes.h>

#include "daemon/core/coordinator/muster.h"
#include "daemon/core/history.h"
#include "daemon/core/node/shelf.h"
#include "daemon/core/run.h"

struct claim {
    struct list in_core;
    uint64_t id;
    struct job job;
    uint64_t session;
    Pb__Enlist *chief;
    struct ledger ledger;
    uint64_t yielded; /* the last attempt that was asked, and gave way */
    bool asking, unanswered;
    int64_t heard_ms, asked_ms;
};

static void read_ledger(struct core *core, struct claim *claim);

static void free_claim(struct claim *claim)
{
    list_remove(&claim->in_core);
    ledger_clear(&claim->ledger);
    message_free(claim->chief);
    free(claim);
}

static void answer_and_free(struct core *core, struct claim *claim, const struct error *error)
{
    Pb__Answer answer = MESSAGE(answer, .session = claim->session, .failure = WIRE_ERROR(error));
    emit_to_peer(core, core->settings.node, &claim->job, 0, PEER(ANSWER, answer, &answer));
    free_claim(claim);
}

static void swapped(struct core *core, struct query *query)
{
    struct claim *claim = query->owner;
    if (query->error.code == ERROR_FENCED) {
        read_ledger(core, claim);
    } else if (query->error.code) {
        answer_and_free(core, claim, &query->error);
    } else if (claim->chief) {
        ledger_apply(&claim->ledger, &claim->job, query);
        muster_begin(core, attempt_new(core, &claim->job, &claim->ledger, claim->chief->join),
                     claim->chief);
        free_claim(claim);
    } else {
        answer_and_free(core, claim, NULL);
    }
}

static void swap(struct core *core, struct claim *claim)
{
    struct change change;
    change_begin(&change, &claim->job, &claim->ledger);
    if (history_lacks_ending(&change.record) && !(claim->chief && claim->chief->join->resume))
        history_guess_ending(&change, claim->unanswered, core->now.unix_ms);
    change.record.attempt++;
    change.record.closed = !claim->chief;
    change.record.coordinator = core->settings.node;
    change.record.coordinator_name = (char *)core->settings.node_name;
    if (!claim->chief) {
        change.record.launch = 0;
    } else if (!claim->chief->join->resume) {
        change.record.launch = core_new_id(core);
        change.record.removed = false;
        change.record.world_size = claim->chief->join->world_size;
        change.record.started_ms = core->now.unix_ms;
        history_add_launch(&change, core->now.unix_ms);
        run_add_launch(&change, claim->chief->join);
    }
    emit_query(core, change_finish(&change), swapped, claim);
}

static void ask_to_yield(struct core *core, struct claim *claim)
{
    const Pb__JobRecord *record = claim->ledger.record;
    Pb__Yield yield = MESSAGE(yield, .claim = claim->id,
                              .launch_id = claim->chief ? claim->chief->join->launch_id : "",
                              .allocation = claim->chief ? claim->chief->join->allocation : NULL);
    emit_to_peer(core, record->coordinator, &claim->job, record->attempt,
                 PEER(YIELD, yield, &yield));
}

/* A job that has checkpoints is never refused for its user's number of jobs. */
static bool may_claim(const struct core *core, const struct claim *claim, struct error *error)
{
    if (!claim->chief)
        return ledger_exists(&claim->ledger, &claim->job, error);
    const Pb__Join *join = claim->chief->join;
    return record_accepts(claim->ledger.record, join, error) &&
           (claim->ledger.count || join->resume || shelves_have_room(core, &claim->job, error));
}

static bool must_ask(const struct claim *claim)
{
    const Pb__JobRecord *record = claim->ledger.record;
    return record && record->coordinator && !record->closed && record->attempt != claim->yielded;
}

static void ledger_read(struct core *core, struct query *query)
{
    struct claim *claim = query->owner;
    struct error error;
    if (!ledger_load(&claim->ledger, query, &error) || !may_claim(core, claim, &error)) {
        answer_and_free(core, claim, &error);
    } else if (must_ask(claim)) {
        claim->asking = true;
        claim->heard_ms = claim->asked_ms = core->now.steady_ms;
        ask_to_yield(core, claim);
    } else {
        swap(core, claim);
    }
}

static void read_ledger(struct core *core, struct claim *claim)
{
    emit_query(core, ledger_query(core->catalog, &claim->job), ledger_read, claim);
}

void claim_begin(struct core *core, const struct job *job, uint64_t session,
                 const Pb__Enlist *chief)
{
    /* The session is about to be told so. */
    if (core->stopping)
        return;
    struct claim *claim = memory_new(struct claim);
    claim->id = ++core->last_serial;
    claim->job = *job;
    claim->session = session;
    claim->chief = chief ? message_copy(chief) : NULL;
    list_append(&core->claims, &claim->in_core);
    read_ledger(core, claim);
}

static void take_over(struct core *core, struct claim *claim, bool answered)
{
    claim->unanswered = !answered;
    claim->asking = false;
    claim->yielded = claim->ledger.record->attempt;
    read_ledger(core, claim);
}

void claim_answered(struct core *core, uint64_t attempt, const Pb__YieldAnswer *answer)
{
    list_each (struct claim, claim, &core->claims, in_core) {
        if (claim->id != answer->claim || !claim->asking ||
            claim->ledger.record->attempt != attempt)
            continue;
        struct error error;
        message_to_error(answer->failure, &error);
        claim->heard_ms = core->now.steady_ms;
        if (error.code)
            answer_and_free(core, claim, &error);
        else if (!answer->finishing)
            take_over(core, claim, true);
    }
}

static void tick(struct core *core, struct claim *claim)
{
    const Pb__JobRecord *record = claim->ledger.record;
    int64_t now_ms = core->now.steady_ms;
    if (now_ms - claim->heard_ms >= core->settings.failure_timeout_ms) {
        take_over(core, claim, false);
    } else if (claim->chief && now_ms - claim->asked_ms >= claim->chief->join->timeout_ms) {
        struct error error;
        error_set(&error, ERROR_TIMEOUT,
                  "waited %g s for attempt %" PRIu64 " on node %s to commit what it was handed",
                  (double)claim->chief->join->timeout_ms / 1000, record->attempt,
                  record->coordinator_name);
        answer_and_free(core, claim, &error);
    } else {
        ask_to_yield(core, claim);
    }
}

bool claim_is_under_way(const struct core *core, const struct job *job)
{
    list_each (struct claim, claim, &core->claims, in_core)
        if (job_equal(&claim->job, job))
            return true;
    return false;
}

void claims_lose_node(struct core *core, uint64_t node)
{
    list_each (struct claim, claim, &core->claims, in_core)
        if (claim->asking && claim->ledger.record->coordinator == node)
            take_over(core, claim, false);
}

void claims_tick(struct core *core)
{
    list_each (struct claim, claim, &core->claims, in_core)
        if (claim->asking)
            tick(core, claim);
}
