#include "daemon/core/coordinator/attempt.h"

#include <inttypes.h>

#include "common/scope.h"
#include "daemon/core/cluster/enrolment.h"
#include "daemon/core/coordinator/ballot.h"
#include "daemon/core/coordinator/call.h"
#include "daemon/core/coordinator/ending.h"
#include "daemon/core/coordinator/reject.h"
#include "daemon/core/coordinator/roll.h"
#include "daemon/core/coordinator/save.h"
#include "daemon/core/coordinator/save_request.h"
#include "daemon/core/coordinator/writing.h"
#include "daemon/core/node/shelf.h"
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
                            const Pb__Join *terms)
{
    struct attempt *attempt = memory_new(struct attempt);
    attempt->job = *job;
    attempt->ledger = *ledger;
    *ledger = (struct ledger){0};
    attempt->number = attempt->ledger.record->attempt;
    attempt->last_id = attempt->ledger.record->last_id;
    attempt->terms = message_copy(terms);
    attempt->ranks = memory_zeroed(terms->world_size, sizeof(struct rank));
    attempt->joined = roll_make(terms->world_size);
    list_init(&attempt->saves);
    list_init(&attempt->failed_saves);
    list_init(&attempt->rejections);
    list_init(&attempt->save_requests);
    list_append(&core->attempts, &attempt->in_core);
    job_index_add(&core->attempts_by_job, job, &attempt->in_job);
    return attempt;
}

static void free_attempt(struct core *core, struct attempt *attempt)
{
    ending_record(core, attempt);
    save_requests_conclude(core, attempt);
    for (size_t i = 0; i < attempt->failure_count; i++)
        message_free(attempt->failures[i]);
    saves_forget_failures(attempt);
    for (size_t i = 0; i < attempt->member_count; i++)
        free(attempt->members[i].name);
    free(attempt->members);
    free(attempt->fresh_notice);
    free(attempt->ranks);
    roll_clear(&attempt->joined);
    ledger_clear(&attempt->ledger);
    message_free(attempt->terms);
    list_remove(&attempt->in_core);
    job_index_remove(&core->attempts_by_job, &attempt->job, &attempt->in_job);
    free(attempt);
}

struct attempt *attempt_find(struct core *core, const struct job *job, uint64_t number)
{
    const struct list *attempts = job_index_find(&core->attempts_by_job, job);
    list_each (struct attempt, attempt, attempts, in_job)
        if (attempt->number == number)
            return attempt;
    return NULL;
}

void attempt_advance(struct core *core, struct attempt *attempt)
{
    rejections_advance(core, attempt);
    writing_advance(core, attempt);
    call_advance(core, attempt);
    ballot_advance(core, attempt);
    if (attempt->recorder || !list_is_empty(&attempt->saves) || attempt->call)
        return;

    if (attempt->state == ATTEMPT_YIELDING) {
        attempt_move(core, attempt, ATTEMPT_FENCED);
        ending_record(core, attempt);
    }
    if (attempt->state == ATTEMPT_FAILED ||
        attempt->gone + attempt->away == attempt->terms->world_size ||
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
    shelf_announce(core, &attempt->job, &attempt->ledger, others);
}

uint32_t attempt_copies(const struct attempt *attempt)
{
    return attempt->terms->copies ? attempt->terms->copies : DEFAULT_COPIES;
}

size_t attempt_member_index(const struct attempt *attempt, uint64_t node)
{
    size_t index = 0;
    while (index < attempt->member_count && attempt->members[index].node != node)
        index++;
    return index;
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
    Pb__Standing standing = STANDING(attempt);
    message_to_error(standing_refusal(&standing, key), error);
    return !error->code;
}

void attempt_publish_standing(struct core *core, const struct attempt *attempt)
{
    Pb__Standing standing = STANDING(attempt);
    attempt_broadcast(core, attempt, PEER(STANDING, standing, &standing));
}

void attempt_refuse_saves(struct core *core, struct attempt *attempt, const struct error *refusal)
{
    if (attempt_is_superseded(attempt))
        return;
    attempt->refusal = refusal ? *refusal : (struct error){0};
    attempt_publish_standing(core, attempt);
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
    const struct recorder *recorder = attempt->recorder;
    attempt->recorder = NULL;
    recorder->done(core, attempt, error, in_doubt);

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
    attempt->recorder->describe(core, attempt, &change);
    emit_query(core, change_finish(&change), swapped, attempt);
}

/* This is the fence: an attempt goes on only from a record that is still its own. */
static bool check_is_current(struct core *core, const struct attempt *attempt,
                             const Pb__JobRecord *record, struct error *error)
{
    const Pb__JobRecord *own = attempt->ledger.record;
    if (!record || (record->sequence < own->sequence && !record->rebuilt)) {
        enrolment_doubt(core);
        enrolment_trust(core, error);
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
    if (attempt->recorder->describe)
        swap(core, attempt);
    else
        finish_recording(core, attempt, &error, false);
}

static void reload(struct core *core, struct attempt *attempt)
{
    emit_query(core, ledger_query(attempt->ledger.catalog, &attempt->job), reloaded, attempt);
}

void attempt_record(struct core *core, struct attempt *attempt, const struct recorder *recorder)
{
    assert(!attempt->recorder);
    attempt->recorder = recorder;
    if (recorder->describe)
        swap(core, attempt);
    else
        reload(core, attempt);
}
