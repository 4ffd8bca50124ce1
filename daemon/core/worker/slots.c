#include "daemon/core/worker/slots.h"

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/replica/final_states.h"
#include "daemon/core/replica/resident.h"
#include "daemon/core/replica/room.h"
#include "daemon/core/replica/slot.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/local_save.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/event.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "proto/limits.h"

enum {
    /* Rounding up lets a slot fit again when a header has grown a little. */
    SLOT_GRAIN_BYTES = 64 * 1024,
    NO_SLOT = LIMIT_SLOTS_PER_WORKER,
};

struct mapping {
    struct session *session;
    struct slot *slot;
};

static void replace(struct core *core, struct session *session, size_t index, struct slot *slot)
{
    resident_unref_slot(core, session->slots[index]);
    session->slots[index] = slot;
}

void slots_release_unmapped(struct core *core, struct session *session, uint32_t indices)
{
    /* A hand-over that waits its turn has had its slot checked, but not yet marked as busy. */
    if (session_is_serving(session, PB__REQUEST__BODY_HAND_OVER))
        return;
    for (size_t i = 0; i < LIMIT_SLOTS_PER_WORKER; i++)
        if (indices >> i & 1 && session->slots[i] && !session->slots[i]->busy)
            replace(core, session, i, NULL);
}

void slots_forget_contents(struct session *session)
{
    for (size_t i = 0; i < LIMIT_SLOTS_PER_WORKER; i++)
        if (session->slots[i])
            slot_forget_parts(session->slots[i]);
}

static void mark_for_restore(struct session *session, uint32_t indices)
{
    for (size_t i = 0; i < LIMIT_SLOTS_PER_WORKER; i++)
        if (indices >> i & 1 && session->slots[i])
            session->slots[i]->is_for_restore = true;
}

void slots_release_for_restore(struct core *core, struct session *session, uint32_t indices)
{
    mark_for_restore(session, indices);
    slots_release_unmapped(core, session, indices);
}

void slots_release_all(struct core *core, struct session *session, bool has_crashed)
{
    mark_for_restore(session, has_crashed ? UINT32_MAX : 0);
    for (size_t i = 0; i < LIMIT_SLOTS_PER_WORKER; i++)
        replace(core, session, i, NULL);
}

static Pb__Slot describe(const struct session *session, size_t index)
{
    if (index == NO_SLOT)
        return (Pb__Slot)PB__SLOT__INIT;
    return (Pb__Slot)MESSAGE(slot, .has_index = true, .index = (uint32_t)index, .has_bytes = true,
                             .bytes = session->slots[index]->bytes);
}

static void reply(struct core *core, struct session *session, size_t index)
{
    Pb__Slot message = describe(session, index);
    session_reply(core, session, REPLY(SLOT, slot, &message));
}

/* The first index whose slot is idle and has at least this size. For 0, an unused index will do. */
static size_t find_idle(const struct session *session, uint64_t bytes)
{
    for (size_t i = 0; i < LIMIT_SLOTS_PER_WORKER; i++) {
        const struct slot *slot = session->slots[i];
        if (session->request->acquire_slot->excluded_slots >> i & 1)
            continue;
        if (slot ? !slot->busy && slot->bytes >= bytes : bytes == 0)
            return i;
    }
    return NO_SLOT;
}

static void mapped(struct core *core, struct task *task)
{
    scoped_memory struct mapping *mapping = task->owner;
    struct session *session = mapping->session;
    if (!task->error.code)
        slot_set_mapped(mapping->slot, task);
    if (task->error.code || session->state == SESSION_CLOSED) {
        task_log_failure(core, task);
        slot_discard(core, mapping->slot, task->slot.fd);
        reply(core, session, NO_SLOT);
    } else {
        size_t index = find_idle(session, 0);
        replace(core, session, index, mapping->slot);
        Pb__Slot message = describe(session, index);
        session_reply_with_fd(core, session, REPLY(SLOT, slot, &message), task->slot.fd, false);
    }
    session_unref(core, session);
}

static void grant(struct core *core, struct session *session)
{
    uint64_t wanted = session->request->acquire_slot->bytes;
    uint64_t budget = core->settings.tuning.snapshot_budget_bytes;
    bool can_pass_memory = session->caller.kind == CALLER_LOCAL;
    size_t fitting = wanted ? find_idle(session, wanted) : NO_SLOT;
    size_t spare = find_idle(session, 0);
    /* A staged snapshot is about to be replaced, and its slot is quicker than a new one. */
    session->waiting = wanted && fitting == NO_SLOT && local_saves_will_free_slot(session) &&
                       core->now.steady_ms - session->asked_ms < core->settings.failure_timeout_ms;
    if (session->waiting)
        return;
    if (fitting != NO_SLOT)
        slot_forget_parts(session->slots[fitting]);
    if (fitting != NO_SLOT || spare == NO_SLOT || wanted == 0 || wanted > budget ||
        !can_pass_memory) {
        reply(core, session, fitting);
        return;
    }
    /* The spare is only given up once its replacement exists: the worker has it mapped too. */
    uint64_t bytes = (wanted + SLOT_GRAIN_BYTES - 1) / SLOT_GRAIN_BYTES * SLOT_GRAIN_BYTES;
    uint64_t spare_bytes = session->slots[spare] ? session->slots[spare]->bytes : 0;
    if (!residents_make_room(core, session->account, bytes - spare_bytes)) {
        reply(core, session, NO_SLOT);
        return;
    }
    struct mapping mapping = {session_ref(session), slot_new(core, &session->job, bytes)};
    struct task *task = emit_task(core, TASK_MAP_SLOT, &session->job, mapped,
                                  memory_copy(&mapping, sizeof mapping));
    task->slot.bytes = bytes;
    task->slot.keeps_fd = mapping.slot->has_fd;
}

static struct room room_for(const struct session *session)
{
    uint64_t bytes = session->request->acquire_slot->bytes;
    return (struct room){bytes, bytes};
}

/* While a save is in flight, what it will prune still takes room, so it is too early to say. */
static bool may_fit_on_disk(struct core *core, const struct session *session, struct error *error)
{
    return !session->group || !list_is_empty(&session->group->saves) ||
           room_check(core, session->uid, room_for(session), error) ||
           fail(error, error->code, "the snapshot does not fit on node %s: %s",
                core->settings.node_name, error->text);
}

static void room_made(struct core *core, void *owner, const struct error *unused)
{
    (void)unused;
    struct session *session = owner;
    struct error error;
    if (may_fit_on_disk(core, session, &error))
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
        room_make(core, &session->job, room_for(session), room_made, session_ref(session));
}
