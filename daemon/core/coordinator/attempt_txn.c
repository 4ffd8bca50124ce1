#include "daemon/core/coordinator/attempt_txn.h"

#include <assert.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/registration.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/read_ledger.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"

static void finish_recording(struct core *core, struct attempt *attempt, struct error *error,
                             bool in_doubt)
{
    if (error->code == ERROR_FENCED)
        attempt_set_fenced_error(attempt, error);
    const struct txn *txn = attempt->txn;
    attempt->txn = NULL;
    txn->done(core, attempt, error, in_doubt);

    attempt->after_txn(core, attempt, error);
}

static void reload(struct core *core, struct attempt *attempt);

static void swapped(struct core *core, struct query *query)
{
    struct attempt *attempt = query->owner;
    /* It may only have been a repair, or our own change in doubt arriving late. */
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
        registration_require_rebuild(core);
        registration_trust(core, error);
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
    if (!failure.code && check_is_current(core, attempt, ledger->record, &failure))
        ledger_take(&attempt->ledger, ledger);
    if (!failure.code && attempt->txn->describe)
        swap(core, attempt);
    else
        finish_recording(core, attempt, &failure, false);
}

static void reload(struct core *core, struct attempt *attempt)
{
    read_ledger(core, attempt->ledger.catalog, &attempt->job, reloaded, attempt);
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
