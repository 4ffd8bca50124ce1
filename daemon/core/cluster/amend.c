#include "daemon/core/cluster/amend.h"

struct amending {
    struct job job;
    struct ledger ledger;
    const struct amendment *amendment;
    void *owner;
};

static void ledger_read(struct core *core, struct query *query);

static void finish(struct core *core, struct amending *amending, const struct error *error)
{
    if (error->code && error->code != ERROR_INVALID)
        emit_log(core, LOG_WARNING, &amending->job, "%s", error->text);
    amending->amendment->done(core, amending->owner, error->code ? NULL : &amending->ledger, error);
    ledger_clear(&amending->ledger);
    free(amending);
}

static void read_ledger(struct core *core, struct amending *amending)
{
    emit_query(core, ledger_query(core->catalog, &amending->job), ledger_read, amending);
}

static void swapped(struct core *core, struct query *query)
{
    struct amending *amending = query->owner;
    if (query->error.code == ERROR_FENCED) {
        read_ledger(core, amending);
        return;
    }
    if (!query->error.code)
        ledger_apply(&amending->ledger, &amending->job, query);
    finish(core, amending, &query->error);
}

static void ledger_read(struct core *core, struct query *query)
{
    struct amending *amending = query->owner;
    struct error error = {0};
    if (ledger_load(&amending->ledger, query, &error) &&
        ledger_exists(&amending->ledger, &amending->job, &error)) {
        struct change change;
        change_begin(&change, &amending->job, &amending->ledger);
        if (amending->amendment->describe(core, amending->owner, &change)) {
            emit_query(core, change_finish(&change), swapped, amending);
            return;
        }
        query_free(change.query);
    }
    finish(core, amending, &error);
}

void amend(struct core *core, const struct job *job, const struct amendment *amendment, void *owner)
{
    struct amending *amending = memory_new(struct amending);
    *amending = (struct amending){.job = *job, .amendment = amendment, .owner = owner};
    read_ledger(core, amending);
}
