#include "daemon/core/admin/auto_rebuild.h"

#include <string.h>
#include <syslog.h>

#include "common/error.h"
#include "daemon/core/admin/rebuild.h"
#include "daemon/core/cluster/trust.h"
#include "daemon/core/state/state.h"

enum {
    /* It lists every store, so one that keeps failing is tried ever more rarely. */
    LONGEST_DELAY_MS = 10 * 60 * 1000
};

static void ended(struct core *core, void *owner, const struct error *error)
{
    (void)owner;
    if (error->code && strcmp(error->text, core->auto_rebuild.error.text) != 0 && !core->stopping)
        emit_log(core, LOG_ERR, NULL, "the rebuild has failed: %s", error->text);
    int64_t doubled_ms = 2 * core->auto_rebuild.delay_ms;
    int64_t delay_ms = doubled_ms > IDLE_TICK_MS ? doubled_ms : IDLE_TICK_MS;
    core->auto_rebuild.delay_ms = delay_ms < LONGEST_DELAY_MS ? delay_ms : LONGEST_DELAY_MS;
    core->auto_rebuild.retry_at_ms = core->now.steady_ms + core->auto_rebuild.delay_ms;
    core->auto_rebuild.error = error->code ? *error : (struct error){0};
    core->auto_rebuild.busy = core->auto_rebuild.is_wanted = false;
    core->due.membership_sync = true;
}

void auto_rebuild_tick(struct core *core)
{
    if (core->auto_rebuild.busy || core->stop_asked_ms ||
        core->now.steady_ms < core->auto_rebuild.retry_at_ms)
        return;
    if (!trust_allows_rebuild(core)) {
        if (core->now.steady_ms - core->auto_rebuild.retry_at_ms >=
            core->settings.tuning.repair_after_ms + core->auto_rebuild.delay_ms)
            core->auto_rebuild.delay_ms = 0;
        return;
    }
    emit_log(core, LOG_NOTICE, NULL, "rebuilding the catalog");
    core->auto_rebuild.busy = true;
    rebuild_run(core, ended);
}
