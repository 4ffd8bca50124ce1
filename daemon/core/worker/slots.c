#include "daemon/core/worker/slots.h"

#include "daemon/base/list.h"
#include "daemon/core/replica/account.h"
#include "daemon/core/worker/local_group.h"
#include "daemon/model/disk_limits.h"
#include "daemon/model/event.h"
#include "daemon/model/message.h"
#include "daemon/model/settings.h"
#include "daemon/model/task.h"

enum {
    /* Rounding up lets a slot fit again when a header has grown a little. */
    SLOT_GRAIN_BYTES = 64 * 1024
};

static void refund(struct core *core, struct session *session, uint64_t bytes)
{
    core->snapshot_bytes -= bytes;
    session->account->snapshot_bytes -= bytes;
}

static void unmap(struct core *core, struct session *session, void *memory, uint64_t bytes, int fd)
{
    struct task *task = emit_task(core, TASK_UNMAP_SLOT, NULL, NULL, NULL);
    task->slot.memory = memory;
    task->slot.bytes = bytes;
    task->slot.fd = fd;
    refund(core, session, bytes);
}

static void release(struct core *core, struct session *session, struct slot *slot)
{
    if (slot->memory)
        unmap(core, session, slot->memory, slot->bytes, -1);
    *slot = (struct slot){0};
}

static void release_idle(struct core *core, struct session *session, uint32_t indices)
{
    for (size_t i = 0; i < LIMIT_SLOTS_PER_WORKER; i++)
        if (indices >> i & 1 && !session->slots[i].busy)
            release(core, session, &session->slots[i]);
}

void slots_release_unmapped(struct core *core, struct session *session, uint32_t indices)
{
    /* A hand-over that waits its turn has had its slot checked, but not yet marked as busy. */
    if (!session->request || session->request->body_case != PB__REQUEST__BODY_HAND_OVER)
        release_idle(core, session, indices);
}

void slots_release_idle(struct core *core, struct session *session)
{
    release_idle(core, session, UINT32_MAX);
}

static Pb__Slot describe(const struct session *session, const struct slot *slot)
{
    if (!slot)
        return (Pb__Slot)PB__SLOT__INIT;
    return (Pb__Slot)MESSAGE(slot, .has_index = true, .index = (uint32_t)(slot - session->slots),
                             .has_bytes = true, .bytes = slot->bytes);
}

static void reply(struct core *core, struct session *session, const struct slot *slot)
{
    Pb__Slot message = describe(session, slot);
    session_reply(core, session, REPLY(SLOT, slot, &message));
}

/* The first that is idle and has at least this size, which an unused one has if that is 0. */
static struct slot *find_idle(struct session *session, uint64_t bytes)
{
    for (size_t i = 0; i < LIMIT_SLOTS_PER_WORKER; i++)
        if (!session->slots[i].busy && session->slots[i].bytes >= bytes)
            return &session->slots[i];
    return NULL;
}

static void mapped(struct core *core, struct task *task)
{
    struct session *session = task->owner;
    if (task->error.code) {
        task_log_failure(core, task);
        refund(core, session, task->slot.bytes);
        reply(core, session, NULL);
    } else if (session->state == SESSION_CLOSED) {
        unmap(core, session, task->slot.memory, task->slot.bytes, task->slot.fd);
    } else {
        struct slot *slot = find_idle(session, 0);
        release(core, session, slot);
        *slot = (struct slot){.memory = task->slot.memory, .bytes = task->slot.bytes};
        Pb__Slot message = describe(session, slot);
        session_reply_with_fd(core, session, REPLY(SLOT, slot, &message), task->slot.fd);
    }
    session_unref(core, session);
}

static bool can_afford(const struct core *core, const struct account *account, uint64_t more_bytes)
{
    const struct tuning *tuning = &core->settings.tuning;
    uint64_t quota = tuning->quota.snapshot_bytes;
    return core->snapshot_bytes + more_bytes <= tuning->snapshot_budget_bytes &&
           (!quota || account->snapshot_bytes + more_bytes <= quota);
}

static void grant(struct core *core, struct session *session)
{
    uint64_t wanted = session->request->acquire_slot->bytes;
    uint64_t budget = core->settings.tuning.snapshot_budget_bytes;
    bool can_pass_memory = session->caller.kind == CALLER_LOCAL;
    struct slot *fitting = wanted ? find_idle(session, wanted) : NULL;
    struct slot *spare = find_idle(session, 0);
    if (fitting || !spare || wanted == 0 || wanted > budget || !can_pass_memory) {
        reply(core, session, fitting);
        return;
    }

    /* The spare is only given up once its replacement exists: the worker has it mapped too. */
    uint64_t bytes = (wanted + SLOT_GRAIN_BYTES - 1) / SLOT_GRAIN_BYTES * SLOT_GRAIN_BYTES;
    if (!can_afford(core, session->account, bytes - spare->bytes)) {
        reply(core, session, NULL);
        return;
    }
    core->snapshot_bytes += bytes;
    session->account->snapshot_bytes += bytes;
    emit_task(core, TASK_MAP_SLOT, &session->job, mapped, session_ref(session))->slot.bytes = bytes;
}

/* While a save is in flight, what it will prune still takes room, so it is too early to say. */
static bool may_fit_on_disk(const struct core *core, const struct session *session,
                            struct error *error)
{
    return !session->group || !list_is_empty(&session->group->saves) ||
           account_has_room(core, session->account, session->request->acquire_slot->bytes, error) ||
           fail(error, error->code, "the snapshot does not fit on node %s: %s",
                core->settings.node_name, error->text);
}

static void measured(struct core *core, struct task *task)
{
    struct session *session = task->owner;
    struct error error;
    accounts_update(core, task);
    if (task->error.code || may_fit_on_disk(core, session, &error))
        grant(core, session);
    else
        session_finish(core, session, &error);
    session_unref(core, session);
}

/* Training waits for the disk to be measured only if the last figures would refuse it. */
void slots_acquire(struct core *core, struct session *session)
{
    slots_release_unmapped(core, session, session->request->acquire_slot->unmapped_slots);
    if (may_fit_on_disk(core, session, &(struct error){0}))
        grant(core, session);
    else
        accounts_measure(core, WALK_NOTHING, measured, session_ref(session))->job = session->job;
}
