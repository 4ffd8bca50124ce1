#include "tests/sim/slots.h"

#include <string.h>

#include "proto/protocol.h"
#include "tests/sim/chance.h"
#include "tests/sim/history.h"

enum {
    SEALED_AT = SLOT_ALIGNMENT + sizeof(struct content),
    SLOT_BYTES = SEALED_AT + 1,
};

struct shared_part {
    struct list in_daemon;
    const struct job_model *job_model;
    struct checkpoint_ref ref;
    uint32_t part;
    const void *snapshot; /* or NULL */
    struct content files;
};

/* Never freed, since a worker's mapping outlives the daemon's. */
static struct {
    uint8_t **memory; /* by descriptor */
    size_t count;
} slots;

uint8_t *slots_memory(int fd)
{
    return slots.memory[fd];
}

static void map(struct daemon *daemon, struct task *task)
{
    task->slot.fd = (int)slots.count;
    task->slot.kept_fd = task->slot.keeps_fd ? task->slot.fd : -1;
    task->slot.memory = memory_zeroed(1, SLOT_BYTES);
    array_append(slots.memory, slots.count, task->slot.memory);
    daemon->mapped_slots++;
}

/* Whatever still reads it gets nonsense, unless it is sealed: a worker may have that on its way. */
static void unmap(struct daemon *daemon, const struct task *task)
{
    if (!((uint8_t *)task->slot.memory)[SEALED_AT])
        memset(task->slot.memory, 0, SLOT_BYTES);
    daemon->mapped_slots--;
}

void slots_share(struct daemon *daemon, const struct task *task, struct content files)
{
    struct shared_part *shared_part = memory_new(struct shared_part);
    *shared_part = (struct shared_part){.job_model = job_model_of(&task->job),
                                        .ref = checkpoint_ref_of(task->part.commit->checkpoint),
                                        .part = task->part.number,
                                        .snapshot = task->part.snapshot,
                                        .files = files};
    list_append(&daemon->shared_parts, &shared_part->in_daemon);
}

static void unshare(struct daemon *daemon, const struct task *task)
{
    list_each (struct shared_part, shared_part, &daemon->shared_parts, in_daemon) {
        if (shared_part->job_model == job_model_of(&task->job) &&
            checkpoint_ref_equal(shared_part->ref, task->ref)) {
            list_remove(&shared_part->in_daemon);
            free(shared_part);
        }
    }
}

void slots_perform(struct daemon *daemon, struct task *task)
{
    if (task->kind == TASK_MAP_SLOT)
        map(daemon, task);
    else if (task->kind == TASK_UNMAP_SLOT)
        unmap(daemon, task);
    else
        unshare(daemon, task);
}

void slots_check_resident(struct task *task, struct content stored)
{
    struct resident_memory *memory = task->part.resident;
    if (memory->manifest.data)
        return;
    /* As its worker might have, before it died. */
    if (chance_one_in(16))
        memset((void *)task->part.snapshot, 0, sizeof stored);
    ((uint8_t *)memory->start)[SEALED_AT] = true;
    const struct content *found = task->part.snapshot;
    if (found->launch == stored.launch && found->step == stored.step && found->part == stored.part)
        memory->manifest = (struct blob){memory_zeroed(1, 1), 1};
    else
        error_set(&task->error, ERROR_LOST, "its checksum is wrong");
}

bool slots_read_shared(const struct daemon *holder, const struct task *fetch,
                       struct content *content)
{
    list_each (struct shared_part, shared_part, &holder->shared_parts, in_daemon) {
        if (shared_part->job_model == job_model_of(&fetch->job) &&
            shared_part->part == fetch->part.number &&
            checkpoint_ref_equal(shared_part->ref,
                                 checkpoint_ref_of(fetch->part.commit->checkpoint))) {
            memcpy(content, shared_part->snapshot ? shared_part->snapshot : &shared_part->files,
                   sizeof *content);
            return true;
        }
    }
    return false;
}
