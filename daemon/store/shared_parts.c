#include "daemon/store/shared_parts.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

struct shared_part {
    struct list link;
    struct job job;
    struct checkpoint_ref ref;
    Pb__Manifest *manifest;
    const uint8_t *snapshot; /* NULL for files, which are in their place already */
};

struct shared_parts {
    pthread_rwlock_t lock;
    struct list shared;
};

struct shared_parts *shared_parts_new(void)
{
    struct shared_parts *parts = memory_new(struct shared_parts);
    /* By default, readers that overlap could keep a save from ever unsharing. */
    parts->lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    list_init(&parts->shared);
    return parts;
}

void shared_parts_free(struct shared_parts *parts)
{
    free(parts);
}

static bool is_of(const struct shared_part *part, const struct job *job, struct checkpoint_ref ref)
{
    return checkpoint_ref_equal(part->ref, ref) && job_equal(&part->job, job);
}

/* Unlock it afterwards, whatever it finds. */
static const struct shared_part *lock_and_find(struct shared_parts *parts, const struct task *task)
{
    pthread_rwlock_rdlock(&parts->lock);
    list_each (struct shared_part, part, &parts->shared, link)
        if (part->manifest->part == task->part.number &&
            is_of(part, &task->job, checkpoint_ref_of(task->part.commit->checkpoint)))
            return part;
    return NULL;
}

void shared_parts_add(struct shared_parts *parts, const struct task *task, Pb__Manifest *manifest)
{
    struct shared_part *part = memory_new(struct shared_part);
    *part = (struct shared_part){.job = task->job,
                                 .ref = checkpoint_ref_of(task->part.commit->checkpoint),
                                 .manifest = manifest,
                                 .snapshot = task->part.snapshot};
    pthread_rwlock_wrlock(&parts->lock);
    list_append(&parts->shared, &part->link);
    pthread_rwlock_unlock(&parts->lock);
}

Pb__Manifest *shared_parts_copy_manifest(struct shared_parts *parts, const struct task *task)
{
    const struct shared_part *part = lock_and_find(parts, task);
    Pb__Manifest *manifest = part ? message_copy(part->manifest) : NULL;
    pthread_rwlock_unlock(&parts->lock);
    return manifest;
}

const uint8_t *shared_parts_borrow(struct shared_parts *parts, const struct task *task,
                                   uint64_t bytes)
{
    const struct shared_part *part = lock_and_find(parts, task);
    if (part && part->snapshot && part->manifest->entries[0]->bytes == bytes)
        return part->snapshot;
    pthread_rwlock_unlock(&parts->lock);
    return NULL;
}

void shared_parts_return(struct shared_parts *parts)
{
    pthread_rwlock_unlock(&parts->lock);
}

bool store_unshare_parts(const struct store *store, struct task *task, struct error *error)
{
    (void)error;
    pthread_rwlock_wrlock(&store->shared_parts->lock);
    list_each (struct shared_part, part, &store->shared_parts->shared, link) {
        if (is_of(part, &task->job, task->ref)) {
            list_remove(&part->link);
            message_free(part->manifest);
            free(part);
        }
    }
    pthread_rwlock_unlock(&store->shared_parts->lock);
    return true;
}
