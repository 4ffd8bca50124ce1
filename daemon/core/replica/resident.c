/*
 * A resident part is sealed against writes and compared with its manifest while the job is down.
 * A restart then only has to copy it. Since it never changes again, a worker that has mapped it can
 * read on after it is dropped here.
 *
 * It is dropped once a restore is done with it, a newer one of its series has come or its files are
 * removed; after keep-in-memory; and when a slot or any other program needs the memory. Whatever
 * goes wrong with it only sends the restore to the disk.
 */
#include "daemon/core/replica/resident.h"

#include <stdlib.h>
#include <syslog.h>

#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/model/copies.h"
#include "daemon/model/ledger.h"

enum {
    /* The node's other ranks may still want it, for their own restore or as another's shard. */
    AFTER_USE_MS = 60 * 1000
};

struct waiter {
    resident_done *done;
    void *owner;
};

struct resident {
    struct list in_core; /* until it is dropped */
    unsigned refs;
    struct slot *slot;
    struct slot_part part;
    struct resident_memory memory; /* a check's, while one is under way */
    bool is_being_checked, is_verified;
    struct waiter *waiters;
    size_t waiter_count;
    int64_t kept_ms, used_ms;
};

static struct checkpoint_ref ref_of(const struct resident *resident)
{
    return checkpoint_ref_of(resident->slot->commit->checkpoint);
}

static bool is_of(const struct resident *resident, const struct job *job, struct checkpoint_ref ref)
{
    return checkpoint_ref_equal(ref_of(resident), ref) && job_equal(&resident->slot->job, job);
}

static struct resident *find(const struct core *core, const struct job *job,
                             struct checkpoint_ref ref, uint32_t part)
{
    list_each (struct resident, resident, &core->residents, in_core)
        if (resident->part.number == part && is_of(resident, job, ref))
            return resident;
    return NULL;
}

bool resident_exists(const struct core *core, const struct job *job, struct checkpoint_ref ref,
                     uint32_t part)
{
    return find(core, job, ref, part) != NULL;
}

/* The time tells two checkpoints apart that a rebuild has given one number. */
static struct resident *find_part_of(const struct core *core, const struct job *job,
                                     const Pb__CommitRecord *commit, uint32_t part)
{
    struct resident *resident = find(core, job, checkpoint_ref_of(commit->checkpoint), part);
    return resident &&
                   resident->slot->commit->checkpoint->created_ms == commit->checkpoint->created_ms
               ? resident
               : NULL;
}

static void unref(struct core *core, struct resident *resident)
{
    if (--resident->refs > 0)
        return;
    slot_unref(core, resident->slot);
    free(resident->memory.manifest.data);
    free(resident);
}

static void drop(struct core *core, struct resident *resident)
{
    list_remove(&resident->in_core);
    unref(core, resident);
}

static void checked(struct core *core, struct task *task)
{
    struct resident *resident = task->owner;
    resident->is_being_checked = false;
    resident->is_verified = resident->memory.manifest.data != NULL;
    bool is_intact = !task->error.code && !list_is_empty(&resident->in_core);
    if (task->error.code)
        emit_log(core, LOG_INFO, &task->job, "a restore will read %s from the disk: %s",
                 layout_part(resident->part.number).text, task->error.text);
    if (task->error.code == ERROR_LOST && !resident->is_verified &&
        !list_is_empty(&resident->in_core)) {
        list_remove(&resident->in_core);
        resident->refs--;
    }
    scoped_memory struct waiter *waiters = resident->waiters;
    size_t count = resident->waiter_count;
    resident->waiters = NULL;
    resident->waiter_count = 0;
    for (size_t i = 0; i < count; i++)
        waiters[i].done(core, waiters[i].owner, resident->part.number, is_intact);
    unref(core, resident);
}

static struct task *start_task(struct core *core, struct resident *resident, enum task_kind kind,
                               task_done *done, void *owner)
{
    resident->refs++;
    struct task *task = emit_task(core, kind, &resident->slot->job, done, owner);
    task->part.commit = resident->slot->commit;
    task->part.number = resident->part.number;
    task->part.snapshot = (const uint8_t *)resident->slot->memory + resident->part.offset;
    task->part.bytes = kind == TASK_CHECK_RESIDENT ? resident->part.bytes : 0;
    task->part.resident = &resident->memory;
    return task;
}

static void check(struct core *core, struct resident *resident)
{
    if (!resident->is_being_checked)
        start_task(core, resident, TASK_CHECK_RESIDENT, checked, resident);
    resident->is_being_checked = true;
}

/* Returns false if a newer one is here. */
static bool drop_older(struct core *core, const struct slot *slot)
{
    const Pb__Checkpoint *checkpoint = slot->commit->checkpoint;
    list_each (struct resident, other, &core->residents, in_core) {
        if (!job_equal(&other->slot->job, &slot->job) ||
            !commit_is_in(other->slot->commit, checkpoint->series))
            continue;
        if (ref_of(other).id > checkpoint->id)
            return false;
        if (ref_of(other).id < checkpoint->id)
            drop(core, other);
    }
    return true;
}

static void keep(struct core *core, struct slot *slot, struct slot_part part)
{
    struct resident *resident = memory_new(struct resident);
    *resident =
        (struct resident){.refs = 1,
                          .slot = slot_ref(slot),
                          .part = part,
                          .memory = {.fd = slot->fd, .start = slot->memory, .bytes = slot->bytes},
                          .kept_ms = core->now.steady_ms};
    list_append(&core->residents, &resident->in_core);
    check(core, resident);
}

void resident_unref_slot(struct core *core, struct slot *slot)
{
    if (slot && slot->refs == 1 && slot->is_for_restore && slot->commit && !core->stopping &&
        drop_older(core, slot))
        for (size_t i = 0; i < slot->part_count; i++)
            keep(core, slot, slot->parts[i]);
    slot_unref(core, slot);
}

/* A restore records what it has verified, so memory counts only for a copy that is on record. */
void resident_check(struct core *core, const struct lease *lease, uint32_t part,
                    resident_done *done, void *owner)
{
    const Pb__CommitRecord *commit = lease->commit;
    struct resident *resident = find_part_of(core, &lease->job, commit, part);
    if (!resident || commit->condition != PB__CONDITION__GOOD || commit->pruned ||
        !holding_has(commit_holding(commit, core->settings.node), part) ||
        core_is_removing(core, &lease->job, ref_of(resident))) {
        done(core, owner, part, false);
        return;
    }
    array_append(resident->waiters, resident->waiter_count, ((struct waiter){done, owner}));
    check(core, resident);
}

bool resident_lend(struct core *core, const struct lease *lease, uint32_t part, Pb__Resident *found,
                   int *fd)
{
    struct resident *resident = find_part_of(core, &lease->job, lease->commit, part);
    if (!resident || !resident->is_verified)
        return false;
    resident->used_ms = core->now.steady_ms;
    checksum *digest = &resident->memory.digest;
    *found = (Pb__Resident)MESSAGE(resident, .has_offset = true, .offset = resident->part.offset,
                                   .has_bytes = true, .bytes = resident->part.bytes,
                                   .has_digest = true, .digest = {sizeof *digest, digest->digest});
    *fd = resident->slot->fd;
    return true;
}

struct task *resident_rewrite(struct core *core, const struct job *job,
                              const Pb__CommitRecord *commit, uint32_t part, task_done *done,
                              void *owner)
{
    struct resident *resident = find_part_of(core, job, commit, part);
    return resident && resident->is_verified
               ? start_task(core, resident, TASK_REWRITE_PART, done, owner)
               : NULL;
}

bool residents_make_room(struct core *core, const struct account *account, uint64_t more_bytes)
{
    list_each (struct resident, resident, &core->residents, in_core) {
        bool is_over_budget =
            core->snapshot_bytes + more_bytes > core->settings.tuning.snapshot_budget_bytes;
        if (is_over_budget ||
            (resident->slot->account == account && !slot_can_afford(core, account, more_bytes)))
            drop(core, resident);
    }
    return slot_can_afford(core, account, more_bytes);
}

void residents_note_task(struct core *core, const struct task *task)
{
    if (task->kind == TASK_REWRITE_PART)
        unref(core, container_of(task->part.resident, struct resident, memory));
    if (task->kind != TASK_REMOVE_CHECKPOINT)
        return;
    list_each (struct resident, resident, &core->residents, in_core)
        if (is_of(resident, &task->job, task->ref))
            drop(core, resident);
}

void residents_drop_all(struct core *core)
{
    list_each (struct resident, resident, &core->residents, in_core)
        drop(core, resident);
}

static void memory_measured(struct core *core, struct task *task)
{
    core->is_measuring_memory = false;
    if (task->is_memory_ample || list_is_empty(&core->residents))
        return;
    emit_log(core, LOG_INFO, NULL, "memory is short, so restores will read from the disk");
    residents_drop_all(core);
}

static bool has_expired(const struct core *core, const struct resident *resident)
{
    if (resident->used_ms && (core->now.steady_ms - resident->used_ms >= AFTER_USE_MS ||
                              !lease_exists(core, &resident->slot->job, ref_of(resident))))
        return true;
    return core->now.steady_ms - resident->kept_ms >= core->settings.tuning.keep_in_memory_ms;
}

void residents_tick(struct core *core)
{
    list_each (struct resident, resident, &core->residents, in_core)
        if (has_expired(core, resident))
            drop(core, resident);
    if (!list_is_empty(&core->residents) && !core->is_measuring_memory) {
        core->is_measuring_memory = true;
        emit_task(core, TASK_MEASURE_MEMORY, NULL, memory_measured, NULL);
    }
}

/* The parts of one slot are next to each other in the list. */
uint64_t residents_bytes(const struct core *core)
{
    uint64_t bytes = 0;
    const struct slot *last = NULL;
    list_each (struct resident, resident, &core->residents, in_core) {
        bytes += resident->slot == last ? 0 : resident->slot->bytes;
        last = resident->slot;
    }
    return bytes;
}
