#include "daemon/core/cluster/membership_sync.h"

#include <string.h>
#include <syslog.h>

#include "common/error.h"
#include "daemon/core/cluster/registration.h"
#include "daemon/core/state/state.h"
#include "daemon/model/membership.h"
#include "daemon/model/query.h"

static void note_failure(struct core *core, const struct error *error)
{
    if (strcmp(core->membership->problem.text, error->text) != 0 && !core->stopping)
        emit_log(core, LOG_WARNING, NULL, "%s", error->text);
    core->membership->problem = *error;
    core->membership_sync.stale = true;
    core->membership_sync.retry_at_ms = core->now.steady_ms + TICK_MS;
    registration_announce_ready(core);
}

static void listed(struct core *core, struct query *query)
{
    core->membership_sync.busy = false;
    if (query->error.code || !membership_load(core->membership, query, &query->error)) {
        /* To a worker, Lost would mean its checkpoints. */
        if (query->error.code == ERROR_LOST)
            query->error.code = ERROR_UNAVAILABLE;
        note_failure(core, &query->error);
        return;
    }
    core->membership_sync.retry_at_ms = 0;
    core->due.reconcile_all = true;
    membership_sync_advance(core);
}

static void watched(struct core *core, struct query *query)
{
    core->membership_sync.watching = false;
    if (query->error.code)
        core->membership_sync.retry_at_ms = core->now.steady_ms + TICK_MS;
    core->membership_sync.stale |=
        query->error.code || query_found_revision(query) != core->membership->version;
    membership_sync_advance(core);
}

static void swapped(struct core *core, struct query *query)
{
    core->membership_sync.busy = false;
    core->membership_sync.stale = true;
    if (query->error.code && query->error.code != ERROR_FENCED)
        note_failure(core, &query->error);
    membership_sync_advance(core);
}

void membership_sync_begin(struct core *core)
{
    core->membership_sync.begun = core->membership_sync.stale = true;
    membership_sync_advance(core);
}

void membership_sync_advance(struct core *core)
{
    if (core->membership_sync.busy || core->stopping || !core->membership_sync.begun)
        return;
    if (core->membership_sync.stale) {
        if (core->now.steady_ms < core->membership_sync.retry_at_ms)
            return;
        core->membership_sync.stale = false;
        core->membership_sync.busy = true;
        emit_query(core, membership_query(), listed, NULL);
        return;
    }
    struct query *swap = registration_advance(core);
    if (swap) {
        core->membership_sync.busy = true;
        emit_query(core, swap, swapped, NULL);
    } else if (!core->membership_sync.watching) {
        core->membership_sync.watching = true;
        emit_query(core, membership_watch(core->membership, core->settings.failure_timeout_ms),
                   watched, NULL);
    }
}
