#include "daemon/core/replica/account.h"

#include <stdlib.h>

#include "daemon/base/list.h"
#include "daemon/base/map.h"
#include "daemon/base/memory.h"
#include "daemon/core/state/state.h"
#include "daemon/model/disk_limits.h"
#include "daemon/model/settings.h"
#include "daemon/model/task.h"

struct account *account_open(struct core *core, uint32_t uid)
{
    struct account *account = map_get_number(&core->accounts_by_uid, uid);
    if (!account) {
        account = memory_new(struct account);
        account->uid = uid;
        list_append(&core->accounts, &account->in_core);
        map_put_number(&core->accounts_by_uid, uid, account);
    }
    account->refs++;
    return account;
}

/* It stays until a measurement finds nothing of its user. */
void account_unref(struct account *account)
{
    account->refs--;
}

static void free_account(struct core *core, struct account *account)
{
    map_remove_number(&core->accounts_by_uid, account->uid);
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
            free_account(core, account);
}

void accounts_free(struct core *core)
{
    list_each (struct account, account, &core->accounts, in_core)
        free_account(core, account);
}
