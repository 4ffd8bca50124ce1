/* Whenever a node has gone, the first active one on the ring looks through the catalog. */
#include "daemon/core/maintenance/orphans.h"

#include "common/error.h"
#include "common/scope.h"
#include "daemon/core/cluster/summary.h"
#include "daemon/core/cluster/trust.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"

bool orphans_exist(const struct core *core, const struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->count; i++) {
        const Pb__CommitRecord *commit = ledger->commits[i];
        if (commit->archival == PB__ARCHIVAL__ARCHIVED && !commit->pruned &&
            summary_extant_copies(core, commit) == 0)
            return true;
    }
    return false;
}

static void listed(struct core *core, struct query *query)
{
    core->orphan_search.busy = false;
    if (query->error.code) {
        core->orphan_search.gone = SIZE_MAX;
        core->orphan_search.retry_at_ms = core->now.steady_ms + core->settings.failure_timeout_ms;
        return;
    }
    SCOPED(ledger_clear) struct ledger ledger = {0};
    for (size_t next = 0; next < query->row_count;) {
        if (!ledger_load_next(&ledger, query, &next, &(struct error){0}) ||
            !orphans_exist(core, &ledger))
            continue;
        struct job job;
        job_init(&job, ledger.record->uid, ledger.record->name);
        local_job_reconcile_soon(core, &job);
    }
}

static bool is_first_active(const struct core *core)
{
    for (size_t i = 0; i < core->membership->count; i++)
        if (core->membership->ring[i]->record->mode == PB__NODE_MODE__ACTIVE)
            return core->membership->ring[i]->record->node == core->settings.node;
    return false;
}

void orphans_tick(struct core *core)
{
    struct membership *membership = core->membership;
    if (!core->settings.archive || core->stopping || core->orphan_search.busy ||
        core->now.steady_ms < core->orphan_search.retry_at_ms || !is_first_active(core))
        return;
    size_t gone = 0;
    for (size_t i = 0; i < membership->count; i++)
        gone += membership->ring[i]->record->mode == PB__NODE_MODE__GONE;
    /* After a takeover no job has a node. Those that are about to be launched go first. */
    if (core->orphan_search.generation != membership->archive_generation) {
        core->orphan_search.generation = membership->archive_generation;
        core->orphan_search.gone = SIZE_MAX;
        core->orphan_search.retry_at_ms =
            core->now.steady_ms + core->settings.tuning.repair_after_ms;
        return;
    }
    if (gone == core->orphan_search.gone || trust_check(core, &(struct error){0}) != TRUST_GIVEN)
        return;
    core->orphan_search.gone = gone;
    core->orphan_search.busy = true;
    emit_query(core, ledger_query_all(core->catalog, NULL), listed, NULL);
}
