#include "daemon/core/cluster/job_txn.h"

#include <stdlib.h>

#include "daemon/base/memory.h"
#include "daemon/model/query.h"

struct running_txn {
    struct job job;
    struct ledger ledger;
    const struct job_txn *job_txn;
    void *owner;
};

static void ledger_read(struct core *core, struct query *query);

static void finish(struct core *core, struct running_txn *running_txn, const struct error *error)
{
    if (error->code && error->code != ERROR_INVALID)
        emit_log(core, LOG_WARNING, &running_txn->job, "%s", error->text);
    running_txn->job_txn->done(core, running_txn->owner, error->code ? NULL : &running_txn->ledger,
                               error);
    ledger_clear(&running_txn->ledger);
    free(running_txn);
}

static void read_ledger(struct core *core, struct running_txn *running_txn)
{
    emit_query(core, ledger_query(core->catalog, &running_txn->job), ledger_read, running_txn);
}

static void swapped(struct core *core, struct query *query)
{
    struct running_txn *running_txn = query->owner;
    if (query->error.code == ERROR_FENCED) {
        read_ledger(core, running_txn);
        return;
    }
    if (!query->error.code)
        ledger_apply(&running_txn->ledger, &running_txn->job, query);
    finish(core, running_txn, &query->error);
}

static void ledger_read(struct core *core, struct query *query)
{
    struct running_txn *running_txn = query->owner;
    struct error error = {0};
    if (ledger_load(&running_txn->ledger, query, &error) &&
        ledger_exists(&running_txn->ledger, &running_txn->job, &error)) {
        struct change change;
        change_begin(&change, &running_txn->job, &running_txn->ledger);
        if (running_txn->job_txn->describe(core, running_txn->owner, &change)) {
            emit_query(core, change_finish(&change), swapped, running_txn);
            return;
        }
        query_free(change.query);
    }
    finish(core, running_txn, &error);
}

void job_txn_run(struct core *core, const struct job *job, const struct job_txn *job_txn,
                 void *owner)
{
    struct running_txn *running_txn = memory_new(struct running_txn);
    *running_txn = (struct running_txn){.job = *job, .job_txn = job_txn, .owner = owner};
    read_ledger(core, running_txn);
}
