/* A reader looks its snapshot up for each chunk, since the slot is another save's once unshared. */
#include "daemon/store/shared_snapshots.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/parallel.h"
#include "daemon/base/checksum.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/files/blocks.h"
#include "daemon/files/manifest.h"
#include "daemon/files/source.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"
#include "proto/protocol.h"

struct shared_snapshot {
    struct list link;
    struct job job;
    struct checkpoint_ref ref;
    uint32_t part;
    const uint8_t *memory;
    Pb__Manifest *manifest;
};

struct shared_snapshots {
    pthread_rwlock_t lock;
    struct list shared;
};

struct shared_snapshots *shared_snapshots_new(void)
{
    struct shared_snapshots *snapshots = memory_new(struct shared_snapshots);
    /* By default, readers that overlap could keep a save from ever unsharing. */
    snapshots->lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    list_init(&snapshots->shared);
    return snapshots;
}

void shared_snapshots_free(struct shared_snapshots *snapshots)
{
    free(snapshots);
}

static bool is_of(const struct shared_snapshot *snapshot, const struct job *job,
                  struct checkpoint_ref ref)
{
    return checkpoint_ref_equal(snapshot->ref, ref) && job_equal(&snapshot->job, job);
}

/* Unlock it afterwards, whatever it finds. */
static const struct shared_snapshot *lock_and_find(struct shared_snapshots *snapshots,
                                                   const struct task *task)
{
    pthread_rwlock_rdlock(&snapshots->lock);
    list_each (struct shared_snapshot, snapshot, &snapshots->shared, link)
        if (snapshot->part == task->part.number &&
            is_of(snapshot, &task->job, checkpoint_ref_of(task->part.commit->checkpoint)))
            return snapshot;
    return NULL;
}

static bool hash_block(void *memory, const struct block *block, struct error *error)
{
    (void)error;
    *block->sum = checksum_of((const uint8_t *)memory + block->offset, block->size);
    return true;
}

static Pb__Manifest *describe(struct task *task, struct error *error)
{
    struct blob sums;
    blocks_pass(&(struct pass){.task = task,
                               .bytes = task->part.bytes,
                               .threads = task->part.bytes > BLOCK_BYTES ? parallel_cpus() : 1,
                               .work = hash_block,
                               .context = (void *)task->part.snapshot},
                &sums, error);
    Pb__Manifest manifest = manifest_of(task);
    Pb__Entry entry = manifest_entry_of(SNAPSHOT_FILE, SNAPSHOT_MODE, task->part.bytes, &sums);
    manifest.entries = &(Pb__Entry *){&entry};
    manifest.n_entries = 1;
    Pb__Manifest *copy = message_copy(&manifest);
    free(sums.data);
    return copy;
}

bool store_share_snapshot(const struct store *store, struct task *task, struct error *error)
{
    struct shared_snapshot *snapshot = memory_new(struct shared_snapshot);
    *snapshot = (struct shared_snapshot){.job = task->job,
                                         .ref = checkpoint_ref_of(task->part.commit->checkpoint),
                                         .part = task->part.number,
                                         .memory = task->part.snapshot,
                                         .manifest = describe(task, error)};
    pthread_rwlock_wrlock(&store->snapshots->lock);
    list_append(&store->snapshots->shared, &snapshot->link);
    pthread_rwlock_unlock(&store->snapshots->lock);
    return true;
}

bool store_unshare_snapshots(const struct store *store, struct task *task, struct error *error)
{
    (void)error;
    pthread_rwlock_wrlock(&store->snapshots->lock);
    list_each (struct shared_snapshot, snapshot, &store->snapshots->shared, link) {
        if (is_of(snapshot, &task->job, task->ref)) {
            list_remove(&snapshot->link);
            message_free(snapshot->manifest);
            free(snapshot);
        }
    }
    pthread_rwlock_unlock(&store->snapshots->lock);
    return true;
}

void shared_snapshots_find_sums(struct shared_snapshots *snapshots, const struct task *task,
                                struct blob *sums)
{
    const struct shared_snapshot *snapshot = lock_and_find(snapshots, task);
    if (snapshot) {
        const ProtobufCBinaryData *found = &snapshot->manifest->entries[0]->checksum;
        *sums = (struct blob){memory_copy(found->data, found->len), found->len};
    }
    pthread_rwlock_unlock(&snapshots->lock);
}

static bool read_chunk(struct part_source *source, const Pb__Entry *entry, uint64_t offset,
                       void *buffer, size_t size, struct error *error)
{
    const struct snapshot_reader *reader = container_of(source, struct snapshot_reader, source);
    const struct shared_snapshot *snapshot = lock_and_find(reader->snapshots, reader->task);
    bool found = snapshot && snapshot->manifest->entries[0]->bytes == entry->bytes;
    if (found)
        memcpy(buffer, snapshot->memory + offset, size);
    pthread_rwlock_unlock(&reader->snapshots->lock);
    return found || fail(error, ERROR_UNAVAILABLE, "its save has ended");
}

bool snapshot_reader_open(struct snapshot_reader *reader, struct shared_snapshots *snapshots,
                          const struct task *task)
{
    const struct shared_snapshot *snapshot = lock_and_find(snapshots, task);
    if (snapshot)
        *reader = (struct snapshot_reader){
            {message_seal(snapshot->manifest), message_copy(snapshot->manifest), read_chunk},
            snapshots,
            task};
    pthread_rwlock_unlock(&snapshots->lock);
    return snapshot != NULL;
}
