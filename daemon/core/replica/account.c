#include "daemon/core/replica/account.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/base/memory.h"
#include "daemon/core/replica/final_states.h"
#include "daemon/core/worker/local_save.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/layout.h"
#include "daemon/model/settings.h"

enum {
    MEASURE_EVERY_MS = 2000
};

struct account *account_open(struct core *core, uint32_t uid)
{
    list_each (struct account, account, &core->accounts, in_core) {
        if (account->uid == uid) {
            account->refs++;
            return account;
        }
    }
    struct account *account = memory_new(struct account);
    *account = (struct account){.uid = uid, .refs = 1};
    list_append(&core->accounts, &account->in_core);
    return account;
}

/* It stays until a measurement finds nothing of its user. */
void account_unref(struct account *account)
{
    account->refs--;
}

static void free_account(struct account *account)
{
    list_remove(&account->in_core);
    free(account);
}

uint64_t account_disk_bytes(const struct account *account)
{
    return account->stored_bytes + account->writing_bytes + account->taken_bytes;
}

struct disk_limits accounts_disk_limits(const struct core *core)
{
    const struct tuning *tuning = &core->settings.tuning;
    return (struct disk_limits){tuning->quota.disk_bytes, tuning->reserve_bytes,
                                tuning->reserve_percent};
}

bool account_has_room(const struct core *core, const struct account *account, uint64_t bytes,
                      struct error *error)
{
    struct disk_limits limits = accounts_disk_limits(core);
    return final_states_can_give_way(core) ||
           (disk_limits_check_quota(&limits, account->uid, account->stored_bytes, bytes, error) &&
            disk_limits_check_reserve(&limits, core->disk, bytes, error));
}

void accounts_note_written(struct core *core, uint32_t uid, uint64_t bytes)
{
    struct account *account = account_open(core, uid);
    account->stored_bytes += bytes;
    account->overlaps_save = true;
    account_unref(account);
    core->disk.free_bytes -= bytes < core->disk.free_bytes ? bytes : core->disk.free_bytes;
    core->counters.written_bytes += bytes;
}

struct task *accounts_measure(struct core *core, enum walk_scope scope, task_done *done,
                              void *owner)
{
    struct task *task = emit_task(core, TASK_MEASURE_DISK, NULL, done, owner);
    task->disk.scope = scope;
    task->limits = accounts_disk_limits(core);
    return task;
}

void accounts_update(struct core *core, const struct task *measurement)
{
    const struct disk_use *use = &measurement->disk;
    if (measurement->error.code)
        return;
    core->disk = use->space;
    list_each (struct account, account, &core->accounts, in_core) {
        account->stored_bytes = 0;
        /* Without a quota, nothing would measure these again. */
        if (!core->settings.tuning.quota.disk_bytes)
            account->writing_bytes = account->taken_bytes = 0;
    }
    for (size_t i = 0; i < use->job_count; i++) {
        struct account *account = account_open(core, use->jobs[i].uid);
        account->stored_bytes += use->jobs[i].bytes;
        account_unref(account);
    }
    for (size_t i = 0; i < use->unsaved_count; i++) {
        struct account *account = account_open(core, use->unsaved[i].uid);
        account->writing_bytes = use->unsaved[i].writing_bytes;
        account->taken_bytes = use->unsaved[i].taken_bytes;
        account_unref(account);
    }
    list_each (struct account, account, &core->accounts, in_core)
        if (!account->refs && !account_disk_bytes(account))
            free_account(account);
}

static void evicted(struct core *core, struct task *task)
{
    struct account *account = task->owner;
    task_log_failure(core, task);
    account->evicting = false;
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
    if (account->evicting || !account->writing_bytes ||
        disk_limits_check_quota(&limits, account->uid, lasting_bytes, account->writing_bytes, &why))
        return;
    error_set(&why, why.code, "what uid %" PRIu32 " was writing on node %s is removed: %s",
              account->uid, core->settings.node_name, why.text);
    emit_log(core, LOG_WARNING, NULL, "%s", why.text);
    list_each (struct session, session, &core->sessions, in_core)
        if (session->uid == account->uid && session->state == SESSION_WORKING)
            session_warn(core, session, why.text);
    account->evicting = true;
    emit_task(core, TASK_PURGE_WORK, &(struct job){.uid = account->uid}, evicted,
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

void accounts_tick(struct core *core)
{
    if (core->stopping || core->now.steady_ms < core->measure_at_ms)
        return;
    core->measure_at_ms = INT64_MAX;
    accounts_measure(core, core->settings.tuning.quota.disk_bytes ? WALK_ALL_USERS : WALK_NOTHING,
                     measured, NULL);
}

void accounts_free(struct core *core)
{
    list_each (struct account, account, &core->accounts, in_core)
        free_account(account);
}
