#include "daemon/core/cluster/membership_sync.h"

#include <string.h>
#include <syslog.h>

#include "common/error.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/registration.h"
#include "daemon/core/state/state.h"
#include "daemon/model/membership.h"
#include "daemon/model/query.h"

static void note_failure(struct core *core, const struct error *error)
{
    if (strcmp(core->membership->problem.text, error->text) != 0 && !core->stopping)
        emit_log(core, LOG_WARNING, NULL, "%s", error->text);
    core->membership->problem = *error;
    core->membership_sync.was_cut_off = true;
    core->membership_sync.stale = true;
    core->membership_sync.retry_at_ms = core->now.steady_ms + TICK_MS;
    registration_announce_ready(core);
}

/* A catalog that was out of reach may be an old copy now, and any job may show that. */
static void note_changes(struct core *core, const struct membership *before)
{
    const struct membership *now = core->membership;
    core->due.reconcile_all |= core->membership_sync.was_cut_off ||
                               now->catalog != before->catalog || now->version < before->version ||
                               now->open != before->open ||
                               now->archive_revision != before->archive_revision;
    core->membership_sync.was_cut_off = false;
    for (size_t i = 0; i < now->count; i++)
        if (now->ring[i]->has_changed)
            nodes_add(&core->due.changed_nodes, now->ring[i]->record->node);
    core->due.reconcile_all |= nodes_contain(&core->due.changed_nodes, core->settings.node);
}

static void listed(struct core *core, struct query *query)
{
    struct membership before = *core->membership;
    core->membership_sync.was_cut_off |= query->has_reconnected;
    core->membership_sync.busy = false;
    if (query->error.code || !membership_load(core->membership, query, &query->error)) {
        /* To a worker, Lost would mean its checkpoints. */
        if (query->error.code == ERROR_LOST)
            query->error.code = ERROR_UNAVAILABLE;
        note_failure(core, &query->error);
        return;
    }
    core->membership_sync.retry_at_ms = 0;
    note_changes(core, &before);
    membership_sync_advance(core);
}

static void watched(struct core *core, struct query *query)
{
    core->membership_sync.watching = false;
    if (query->error.code)
        core->membership_sync.retry_at_ms = core->now.steady_ms + TICK_MS;
    core->membership_sync.was_cut_off |= query->error.code || query->has_reconnected;
    core->membership_sync.stale |= core->membership_sync.was_cut_off ||
                                   query_found_revision(query) != core->membership->version;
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
