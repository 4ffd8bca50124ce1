#include "daemon/core/cluster/job_txn.h"

#include <stdlib.h>
#include <syslog.h>

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/core/cluster/announce.h"
#include "daemon/core/state/read_ledger.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/query.h"

struct running_txn {
    struct job job;
    struct ledger ledger;
    const struct job_txn *steps;
    void *owner;
    bool needs_index;
};

static void finish(struct core *core, struct running_txn *txn, const struct error *error)
{
    if (error->code && error->code != ERROR_INVALID)
        emit_log(core, LOG_WARNING, &txn->job, "%s", error->text);
    txn->steps->done(core, txn->owner, error->code ? NULL : &txn->ledger, error);
    ledger_clear(&txn->ledger);
    free(txn);
}

static ledger_done ledger_read;

static void swapped(struct core *core, struct query *query)
{
    struct running_txn *txn = query->owner;
    if (query->error.code == ERROR_FENCED) {
        read_ledger(core, core->catalog, &txn->job, ledger_read, txn);
        return;
    }
    if (!query->error.code)
        announce_swap(core, &txn->job, &txn->ledger, query, txn->needs_index);
    finish(core, txn, &query->error);
}

static void ledger_read(struct core *core, void *owner, struct ledger *ledger,
                        const struct error *error)
{
    struct running_txn *txn = owner;
    struct error failure = *error;
    ledger_take(&txn->ledger, ledger);
    if (!failure.code && ledger_exists(&txn->ledger, &txn->job, &failure)) {
        struct change change;
        change_begin(&change, &txn->job, &txn->ledger);
        if (txn->steps->describe(core, txn->owner, &change)) {
            txn->needs_index = change_needs_index(&change);
            emit_query(core, change_finish(&change), swapped, txn);
            return;
        }
        query_free(change.query);
    }
    finish(core, txn, &failure);
}

void job_txn_run(struct core *core, const struct job *job, const struct job_txn *job_txn,
                 void *owner)
{
    struct running_txn *txn = memory_new(struct running_txn);
    *txn = (struct running_txn){.job = *job, .steps = job_txn, .owner = owner};
    read_ledger(core, core->catalog, job, ledger_read, txn);
}
