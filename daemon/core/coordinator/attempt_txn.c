/*
 * A swap that loses a race is made again on the new ledger, if the attempt is still the job's.
 * While the catalog is out of reach, the change is tried again until the chief's timeout is over.
 * Each change leaves its id in the record, which shows whether a swap that got no answer was made.
 */
#include "daemon/core/coordinator/attempt_txn.h"

#include <assert.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/announce.h"
#include "daemon/core/cluster/registration.h"
#include "daemon/core/cluster/trust.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/read_ledger.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"

static void finish_recording(struct core *core, struct attempt *attempt, struct error *error)
{
    bool in_doubt = error->code && attempt->is_txn_in_doubt;
    if (error->code == ERROR_FENCED)
        attempt_set_fenced_error(attempt, error);
    const struct txn *txn = attempt->txn;
    attempt->txn = NULL;
    txn->done(core, attempt, error, in_doubt);

    attempt->after_txn(core, attempt, error);
}

static void reload(struct core *core, struct attempt *attempt);

static void succeed(struct core *core, struct attempt *attempt)
{
    attempt_announce(core, attempt);
    attempt->in_doubt = false;
    finish_recording(core, attempt, &(struct error){0});
}

static void retry_or_fail(struct core *core, struct attempt *attempt, struct error *error)
{
    if (attempt->ledger.catalog != core->catalog)
        error_set(error, ERROR_FENCED, "the catalog was rebuilt");
    if (error->code != ERROR_UNAVAILABLE || core->stop_asked_ms ||
        core->now.steady_ms - attempt->txn_begun_ms >= attempt->join->timeout_ms) {
        finish_recording(core, attempt, error);
        return;
    }
    if (!attempt->has_told_outage)
        attempt_log(core, LOG_WARNING, attempt, "waits for the catalog: %s", error->text);
    attempt->has_told_outage = true;
    attempt->txn_retry_at_ms = core->now.steady_ms + TICK_MS;
}

static void swapped(struct core *core, struct query *query)
{
    struct attempt *attempt = query->owner;
    /* It may only have been a repair, or our own change in doubt arriving late. */
    if (query->error.code == ERROR_FENCED) {
        reload(core, attempt);
        return;
    }
    if (query->error.code) {
        attempt->in_doubt |= query->in_doubt;
        attempt->is_txn_in_doubt |= query->in_doubt;
        retry_or_fail(core, attempt, &query->error);
        return;
    }
    announce_swap(core, &attempt->job, &attempt->ledger, query, attempt->txn_needs_index);
    succeed(core, attempt);
}

static void swap(struct core *core, struct attempt *attempt)
{
    struct change change;
    change_begin(&change, &attempt->job, &attempt->ledger);
    attempt->txn->describe(core, attempt, &change);
    change.record.has_txn = true;
    change.record.txn = attempt->txn_id;
    attempt->txn_needs_index = change_needs_index(&change);
    emit_query(core, change_finish(&change), swapped, attempt);
}

/* This is the fence: an attempt goes on only from a record that is still its own. */
static bool check_is_current(struct core *core, const struct attempt *attempt,
                             const Pb__JobRecord *record, struct error *error)
{
    const Pb__JobRecord *own = attempt->ledger.record;
    if (!record || (record->sequence < own->sequence && !record->rebuilt)) {
        registration_require_rebuild(core);
        trust_check(core, error);
        return false;
    }
    return (record->attempt == attempt->number && !record->closed &&
            record->launch == own->launch) ||
           fail(error, ERROR_FENCED, "the attempt was superseded");
}

static void reloaded(struct core *core, void *owner, struct ledger *ledger,
                     const struct error *error)
{
    struct attempt *attempt = owner;
    struct error failure = *error;
    attempt->met_rebuild |= ledger->record && ledger->record->rebuilt;
    core->auto_rebuild.is_wanted |= ledger->is_damaged;
    if (failure.code || !check_is_current(core, attempt, ledger->record, &failure)) {
        retry_or_fail(core, attempt, &failure);
        return;
    }
    bool was_made = attempt->is_txn_in_doubt && ledger->record->txn == attempt->txn_id;
    SCOPED(nodes_clear) struct nodes told = {0};
    nodes_add(&told, core->settings.node);
    ledger_add_holders(&attempt->ledger, &told);
    ledger_take(&attempt->ledger, ledger);
    if (was_made) {
        announce_whole(core, &attempt->job, &attempt->ledger, &told);
        succeed(core, attempt);
    } else if (attempt->txn->describe) {
        swap(core, attempt);
    } else {
        finish_recording(core, attempt, &failure);
    }
}

static void reload(struct core *core, struct attempt *attempt)
{
    read_ledger(core, attempt->ledger.catalog, &attempt->job, reloaded, attempt);
}

void attempt_txn_run(struct core *core, struct attempt *attempt, const struct txn *txn)
{
    assert(!attempt->txn);
    attempt->txn = txn;
    attempt->txn_id = core_new_id(core);
    attempt->txn_begun_ms = core->now.steady_ms;
    attempt->is_txn_in_doubt = attempt->has_told_outage = false;
    if (txn->describe)
        swap(core, attempt);
    else
        reload(core, attempt);
}

void attempt_txn_tick(struct core *core, struct attempt *attempt)
{
    if (!attempt->txn)
        return;
    /* The wait for the catalog has its own deadline, with a better error than the others. */
    if (attempt->has_told_outage || core->now.steady_ms - attempt->txn_begun_ms >= IDLE_TICK_MS) {
        attempt->progressed |=
            core->now.steady_ms - attempt->txn_begun_ms < attempt->join->timeout_ms;
        attempt->disk_progressed_ms =
            attempt->progressed ? core->now.steady_ms : attempt->disk_progressed_ms;
    }
    if (attempt->txn_retry_at_ms && core->now.steady_ms >= attempt->txn_retry_at_ms) {
        attempt->txn_retry_at_ms = 0;
        reload(core, attempt);
    }
}
