#include "daemon/core/replica/slot.h"

#include <stdlib.h>

#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/replica/account.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/settings.h"
#include "daemon/model/task.h"

bool slot_can_afford(const struct core *core, const struct account *account, uint64_t more_bytes)
{
    const struct tuning *tuning = &core->settings.tuning;
    uint64_t quota = tuning->quota.snapshot_bytes;
    return core->snapshot_bytes + more_bytes <= tuning->snapshot_budget_bytes &&
           (!quota || account->snapshot_bytes + more_bytes <= quota);
}

struct slot *slot_new(struct core *core, const struct job *job, uint64_t bytes)
{
    struct slot *slot = memory_new(struct slot);
    *slot = (struct slot){
        .refs = 1, .job = *job, .account = account_open(core, job->uid), .bytes = bytes};
    slot->fd = -1;
    slot->has_fd = core->settings.tuning.keep_in_memory_ms &&
                   core->slot_fds < LIMIT_RESIDENT_SLOTS &&
                   core->slot_fds < core->settings.max_connections / 2;
    core->slot_fds += slot->has_fd;
    core->snapshot_bytes += bytes;
    slot->account->snapshot_bytes += bytes;
    return slot;
}

void slot_set_mapped(struct slot *slot, const struct task *task)
{
    slot->memory = task->slot.memory;
    slot->fd = task->slot.kept_fd;
}

void slot_add_part(struct slot *slot, const Pb__CommitRecord *commit, uint32_t number,
                   const void *start, uint64_t bytes)
{
    if (!start || slot->fd < 0 || slot->part_count == COUNT_OF(slot->parts))
        return;
    if (!slot->commit)
        slot->commit = message_copy(commit);
    uint64_t offset = (uint64_t)((const char *)start - (const char *)slot->memory);
    slot->parts[slot->part_count++] = (struct slot_part){number, offset, bytes};
}

void slot_forget_parts(struct slot *slot)
{
    message_free(slot->commit);
    slot->commit = NULL;
    slot->part_count = 0;
}

struct slot *slot_ref(struct slot *slot)
{
    slot->refs++;
    return slot;
}

void slot_discard(struct core *core, struct slot *slot, int fd)
{
    if (slot->memory) {
        struct task *task = emit_task(core, TASK_UNMAP_SLOT, &slot->job, NULL, NULL);
        task->slot.memory = slot->memory;
        task->slot.bytes = slot->bytes;
        task->slot.fd = fd;
        task->slot.kept_fd = slot->fd;
    }
    slot_forget_parts(slot);
    core->slot_fds -= slot->has_fd;
    core->snapshot_bytes -= slot->bytes;
    slot->account->snapshot_bytes -= slot->bytes;
    account_unref(slot->account);
    free(slot);
}

void slot_unref(struct core *core, struct slot *slot)
{
    if (slot && --slot->refs == 0)
        slot_discard(core, slot, -1);
}
