#include "daemon/core/coordinator/attempt.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/registration.h"
#include "daemon/core/coordinator/barrier.h"
#include "daemon/core/coordinator/collective.h"
#include "daemon/core/coordinator/commit.h"
#include "daemon/core/coordinator/launch_end.h"
#include "daemon/core/coordinator/reject.h"
#include "daemon/core/coordinator/save.h"
#include "daemon/core/coordinator/save_agreement.h"
#include "daemon/core/coordinator/save_request.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/model/job_table.h"
#include "daemon/model/query.h"
#include "proto/protocol.h"

enum {
    DEFAULT_COPIES = 2
};

static const struct state_rule rules[] = {
    [ATTEMPT_FORMING] = {"attempt forming",
                         STATE(ATTEMPT_CLEARING) | STATE(ATTEMPT_RUNNING) | STATE(ATTEMPT_FAILED)},
    [ATTEMPT_CLEARING] = {"attempt clearing", STATE(ATTEMPT_RUNNING) | STATE(ATTEMPT_FAILED)},
    [ATTEMPT_RUNNING] = {"attempt running", STATE(ATTEMPT_YIELDING) | STATE(ATTEMPT_FENCED)},
    [ATTEMPT_YIELDING] = {"attempt yielding", STATE(ATTEMPT_FENCED)},
    [ATTEMPT_FENCED] = {"attempt fenced", 0},
    [ATTEMPT_FAILED] = {"attempt failed", 0},
};

void attempt_move(struct core *core, struct attempt *attempt, enum attempt_state state)
{
    attempt->state = state_move(core, &attempt->job, rules, attempt->state, state);
}

struct attempt *attempt_new(struct core *core, const struct job *job, struct ledger *ledger,
                            const Pb__Join *join)
{
    struct attempt *attempt = memory_new(struct attempt);
    attempt->job = *job;
    attempt->ledger = *ledger;
    *ledger = (struct ledger){0};
    attempt->number = attempt->ledger.record->attempt;
    attempt->last_id = attempt->ledger.record->last_id;
    attempt->join = message_copy(join);
    attempt->ranks = memory_zeroed(join->world_size, sizeof(struct rank));
    attempt->joined = barrier_make(join->world_size);
    list_init(&attempt->saves);
    list_init(&attempt->failed_saves);
    list_init(&attempt->rejections);
    list_init(&attempt->save_requests);
    list_append(&core->attempts, &attempt->in_core);
    job_table_add(&core->attempts_by_job, job, &attempt->in_job);
    return attempt;
}

static void free_attempt(struct core *core, struct attempt *attempt)
{
    launch_end_record(core, attempt);
    save_requests_conclude(core, attempt);
    for (size_t i = 0; i < attempt->failure_count; i++)
        message_free(attempt->failures[i]);
    saves_forget_failures(attempt);
    for (size_t i = 0; i < attempt->member_count; i++)
        free(attempt->members[i].name);
    free(attempt->members);
    free(attempt->fresh_notice);
    free(attempt->ranks);
    barrier_clear(&attempt->joined);
    ledger_clear(&attempt->ledger);
    message_free(attempt->join);
    list_remove(&attempt->in_core);
    job_table_remove(&core->attempts_by_job, &attempt->job, &attempt->in_job);
    free(attempt);
}

struct attempt *attempt_find(struct core *core, const struct job *job, uint64_t number)
{
    const struct list *attempts = job_table_find(&core->attempts_by_job, job);
    list_each (struct attempt, attempt, attempts, in_job)
        if (attempt->number == number)
            return attempt;
    return NULL;
}

void attempt_advance(struct core *core, struct attempt *attempt)
{
    rejections_advance(core, attempt);
    commit_advance(core, attempt);
    call_advance(core, attempt);
    save_agreement_advance(core, attempt);
    if (attempt->txn || !list_is_empty(&attempt->saves) || attempt->call)
        return;

    if (attempt->state == ATTEMPT_YIELDING) {
        attempt_move(core, attempt, ATTEMPT_FENCED);
        launch_end_record(core, attempt);
    }
    if (attempt->state == ATTEMPT_FAILED ||
        attempt->gone + attempt->away == attempt->join->world_size ||
        (core->stopping && attempt->ranks[0].presence > PB__PRESENCE__STATE__SILENT))
        free_attempt(core, attempt);
}

void attempt_send(struct core *core, const struct attempt *attempt, uint64_t node,
                  Pb__Peer *message)
{
    emit_to_peer(core, node, &attempt->job, attempt->number, message);
}

void attempt_broadcast(struct core *core, const struct attempt *attempt, Pb__Peer *message)
{
    for (size_t i = 0; i < attempt->member_count; i++)
        if (!attempt->members[i].lost)
            attempt_send(core, attempt, attempt->members[i].node, message);
}

void attempt_announce(struct core *core, const struct attempt *attempt, struct nodes *others)
{
    for (size_t i = 0; i < attempt->member_count; i++)
        nodes_add(others, attempt->members[i].node);
    announce_index(core, &attempt->job, &attempt->ledger, others);
}

uint32_t attempt_copies(const struct attempt *attempt)
{
    return attempt->join->copies ? attempt->join->copies : DEFAULT_COPIES;
}

size_t attempt_member_index(const struct attempt *attempt, uint64_t node)
{
    size_t member = 0;
    while (member < attempt->member_count && attempt->members[member].node != node)
        member++;
    return member;
}

bool attempt_has_rank(const struct attempt *attempt, uint32_t rank)
{
    return bitset_has(&attempt->joined.present, rank);
}

bool attempt_is_superseded(const struct attempt *attempt)
{
    return attempt->state == ATTEMPT_YIELDING || attempt->state == ATTEMPT_FENCED;
}

bool attempt_accepts_save(const struct attempt *attempt, const Pb__SaveKey *key,
                          struct error *error)
{
    Pb__SaveRefusals save_refusals = SAVE_REFUSALS(attempt);
    message_to_error(save_refusal_for(&save_refusals, key), error);
    return !error->code;
}

void attempt_publish_save_refusals(struct core *core, const struct attempt *attempt)
{
    Pb__SaveRefusals save_refusals = SAVE_REFUSALS(attempt);
    attempt_broadcast(core, attempt, PEER(SAVE_REFUSALS, save_refusals, &save_refusals));
}

void attempt_refuse_saves(struct core *core, struct attempt *attempt, const struct error *refusal)
{
    if (attempt_is_superseded(attempt))
        return;
    attempt->refusal = refusal ? *refusal : (struct error){0};
    attempt_publish_save_refusals(core, attempt);
}

static void set_unrestored_error(struct error *error)
{
    error_set(error, ERROR_INVALID,
              "this job has a backup that was not restored; restore it before saving, or join "
              "with fresh=True to start over");
}

bool attempt_accepts_series(const struct attempt *attempt, const char *series, struct error *error)
{
    if (!attempt->has_unrestored_stage || strcmp(series, BACKUP_SERIES) != 0)
        return true;
    set_unrestored_error(error);
    return false;
}

void attempt_demand_restore(struct core *core, struct attempt *attempt, bool demanded)
{
    struct error unrestored;
    set_unrestored_error(&unrestored);
    attempt->must_restore = demanded;
    attempt_refuse_saves(core, attempt, demanded ? &unrestored : NULL);
}

void attempt_set_fenced_error(const struct attempt *attempt, struct error *error)
{
    error_set(error, ERROR_FENCED,
              "attempt %" PRIu64 " was superseded by a newer launch or by an operator, and can "
              "change nothing more; let this worker exit",
              attempt->number);
}

void attempt_supersede(struct core *core, struct attempt *attempt, enum attempt_state state)
{
    if (!attempt_is_superseded(attempt)) {
        struct error fenced;
        attempt_set_fenced_error(attempt, &fenced);
        attempt_refuse_saves(core, attempt, &fenced);
        attempt_log(core, LOG_NOTICE, attempt, "attempt %" PRIu64 " is superseded",
                    attempt->number);
    }
    attempt_move(core, attempt, state);
    if (state == ATTEMPT_FENCED)
        saves_fail_all(core, attempt, &attempt->refusal);
    else
        saves_fail_refused(core, attempt);
    call_fail(core, attempt, &attempt->refusal);
}

static void finish_recording(struct core *core, struct attempt *attempt, struct error *error,
                             bool in_doubt)
{
    if (error->code == ERROR_FENCED)
        attempt_set_fenced_error(attempt, error);
    const struct txn *txn = attempt->txn;
    attempt->txn = NULL;
    txn->done(core, attempt, error, in_doubt);

    bool active = attempt->state == ATTEMPT_RUNNING || attempt->state == ATTEMPT_YIELDING;
    if (error->code == ERROR_FENCED && active)
        attempt_supersede(core, attempt, ATTEMPT_FENCED);
    attempt_advance(core, attempt);
}

static void reload(struct core *core, struct attempt *attempt);

static void swapped(struct core *core, struct query *query)
{
    struct attempt *attempt = query->owner;
    /* It may only have been a repair, or our own doubtful change arriving late. */
    if (query->error.code == ERROR_FENCED) {
        reload(core, attempt);
        return;
    }
    if (!query->error.code) {
        SCOPED(nodes_clear) struct nodes former_holders = {0};
        ledger_add_holders(&attempt->ledger, &former_holders);
        ledger_apply(&attempt->ledger, &attempt->job, query);
        attempt_announce(core, attempt, &former_holders);
        attempt->in_doubt = false;
    }
    attempt->in_doubt |= query->in_doubt;
    finish_recording(core, attempt, &query->error, query->in_doubt);
}

static void swap(struct core *core, struct attempt *attempt)
{
    struct change change;
    change_begin(&change, &attempt->job, &attempt->ledger);
    attempt->txn->describe(core, attempt, &change);
    emit_query(core, change_finish(&change), swapped, attempt);
}

/* This is the fence: an attempt goes on only from a record that is still its own. */
static bool check_is_current(struct core *core, const struct attempt *attempt,
                             const Pb__JobRecord *record, struct error *error)
{
    const Pb__JobRecord *own = attempt->ledger.record;
    if (!record || (record->sequence < own->sequence && !record->rebuilt)) {
        registration_doubt(core);
        registration_trust(core, error);
        return false;
    }
    return (record->attempt == attempt->number && !record->closed &&
            record->launch == own->launch) ||
           fail(error, ERROR_FENCED, "the attempt was superseded");
}

static void reloaded(struct core *core, struct query *query)
{
    struct attempt *attempt = query->owner;
    struct ledger ledger = {0};
    struct error error = {0};
    if (!ledger_load(&ledger, query, &error) ||
        !check_is_current(core, attempt, ledger.record, &error)) {
        ledger_clear(&ledger);
        finish_recording(core, attempt, &error, false);
        return;
    }
    ledger_clear(&attempt->ledger);
    attempt->ledger = ledger;
    if (attempt->txn->describe)
        swap(core, attempt);
    else
        finish_recording(core, attempt, &error, false);
}

static void reload(struct core *core, struct attempt *attempt)
{
    emit_query(core, ledger_query(attempt->ledger.catalog, &attempt->job), reloaded, attempt);
}

void attempt_txn_run(struct core *core, struct attempt *attempt, const struct txn *txn)
{
    assert(!attempt->txn);
    attempt->txn = txn;
    if (txn->describe)
        swap(core, attempt);
    else
        reload(core, attempt);
}
