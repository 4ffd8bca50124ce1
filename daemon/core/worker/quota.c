#include "daemon/core/worker/quota.h"

#include <inttypes.h>
#include <syslog.h>

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/core/replica/account.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/local_save.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/disk_limits.h"
#include "daemon/model/layout.h"
#include "daemon/model/task.h"

enum {
    MEASURE_EVERY_MS = 2000
};

static void purged(struct core *core, struct task *task)
{
    struct account *account = task->owner;
    task_log_failure(core, task);
    account->purging = false;
    account_unref(account);
}

/* Workers write straight to the disk, so all that can be done is to remove it afterwards. */
static void enforce_quota(struct core *core, struct account *account)
{
    struct disk_limits limits = accounts_disk_limits(core);
    /* Around a save, the measurement may have counted it twice, or what it then pruned. */
    bool saving = local_saves_are_in_flight(core, account->uid);
    uint64_t lasting_bytes = saving || account->overlaps_save ? 0 : account->stored_bytes;
    account->overlaps_save = saving;
    struct error why;
    if (account->purging || !account->writing_bytes ||
        disk_limits_check_quota(&limits, account->uid, lasting_bytes, account->writing_bytes, &why))
        return;
    error_set(&why, why.code, "what uid %" PRIu32 " was writing on node %s is removed: %s",
              account->uid, core->settings.node_name, why.text);
    emit_log(core, LOG_WARNING, NULL, "%s", why.text);
    list_each (struct session, session, &core->sessions, in_core)
        if (session->uid == account->uid && session->state == SESSION_WORKING)
            session_warn(core, session, why.text);
    account->purging = true;
    emit_task(core, TASK_PURGE_WORK, &(struct job){.uid = account->uid}, purged,
              account_open(core, account->uid));
}

static void measured(struct core *core, struct task *task)
{
    core->measure_at_ms = core->now.steady_ms + MEASURE_EVERY_MS;
    accounts_update(core, task);
    list_each (struct account, account, &core->accounts, in_core)
        if (!task->error.code && !core->stopping)
            enforce_quota(core, account);
}

void quota_tick(struct core *core)
{
    if (core->stopping || core->now.steady_ms < core->measure_at_ms)
        return;
    core->measure_at_ms = INT64_MAX;
    accounts_measure(core, core->settings.tuning.quota.disk_bytes ? WALK_ALL_USERS : WALK_NOTHING,
                     measured, NULL);
}
