#include "daemon/core/state/read_ledger.h"

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/query.h"

struct continuation {
    ledger_done *done;
    void *owner;
};

static void listed(struct core *core, struct query *query)
{
    scoped_memory struct continuation *next = query->owner;
    SCOPED(ledger_clear) struct ledger ledger = {0};
    struct error error = {0};
    if (!ledger_load(&ledger, query, &error))
        ledger.is_damaged = !query->error.code && ledger_check_formats(query, &(struct error){0});
    next->done(core, next->owner, &ledger, &error);
}

void read_ledger(struct core *core, uint64_t catalog, const struct job *job, ledger_done *done,
                 void *owner)
{
    struct continuation next = {done, owner};
    emit_query(core, ledger_query(catalog, job), listed, memory_copy(&next, sizeof next));
}
