/* Kept in memory alone: reconciles fill it in from the manifests after a start. */
#include "daemon/store/usage.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/files/manifest.h"
#include "daemon/files/source.h"
#include "daemon/model/disk_limits.h"
#include "daemon/model/job_table.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/directories.h"
#include "daemon/store/store.h"

enum {
    DISK_BLOCK_BYTES = 4096
};

struct stored_part {
    struct checkpoint_ref ref;
    uint32_t number;
    uint64_t bytes;
    uint64_t serial; /* 0 once it is dropped */
};

struct stored_job {
    struct list link, in_index;
    struct job job;
    uint64_t bytes;
    struct stored_part *parts; /* sorted */
    size_t count, dropped;
};

struct usage {
    pthread_mutex_t mutex;
    struct list jobs;
    struct job_table by_job;
    uint64_t serial;
};

static void unlock(struct usage **usage)
{
    pthread_mutex_unlock(&(*usage)->mutex);
}

static struct usage *lock(const struct store *store)
{
    pthread_mutex_lock(&store->usage->mutex);
    return store->usage;
}

#define scoped_usage SCOPED(unlock) struct usage *

struct usage *usage_new(void)
{
    struct usage *usage = memory_new(struct usage);
    usage->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    list_init(&usage->jobs);
    return usage;
}

static void free_job(struct usage *usage, struct stored_job *job)
{
    job_table_remove(&usage->by_job, &job->job, &job->in_index);
    list_remove(&job->link);
    free(job->parts);
    free(job);
}

void usage_free(struct usage *usage)
{
    if (!usage)
        return;
    list_each (struct stored_job, job, &usage->jobs, link)
        free_job(usage, job);
    free(usage);
}

uint64_t usage_of_file(uint64_t bytes)
{
    return (bytes ? (bytes - 1) / DISK_BLOCK_BYTES + 1 : 1) * DISK_BLOCK_BYTES;
}

uint64_t usage_of_manifest(const Pb__Manifest *manifest)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < manifest->n_entries; i++)
        bytes += usage_of_file(manifest->entries[i]->bytes);
    return bytes;
}

static struct stored_job *find_job(const struct usage *usage, const struct job *job)
{
    const struct list *jobs = job_table_find(&usage->by_job, job);
    return list_first(jobs, struct stored_job, in_index);
}

static int compare_parts(const void *left, const void *right)
{
    const struct stored_part *a = left;
    const struct stored_part *b = right;
    int order = checkpoint_ref_compare(&a->ref, &b->ref);
    return order ? order : COMPARE(a->number, b->number);
}

/* Of the first that does not come before it. */
static size_t place_of(const struct stored_job *job, const struct stored_part *part)
{
    size_t low = 0;
    for (size_t high = job->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare_parts(&job->parts[middle], part) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct stored_part *find_part(const struct stored_job *job, const struct stored_part *part)
{
    return job ? bsearch(part, job->parts, job->count, sizeof *part, compare_parts) : NULL;
}

static void put_part(struct usage *usage, const struct job *of, struct stored_part part)
{
    struct stored_job *job = find_job(usage, of);
    struct stored_part *known = find_part(job, &part);
    if (!job) {
        job = memory_new(struct stored_job);
        job->job = *of;
        list_append(&usage->jobs, &job->link);
        job_table_add(&usage->by_job, of, &job->in_index);
    }
    part.serial = ++usage->serial;
    job->bytes += part.bytes - (known ? known->bytes : 0);
    if (known) {
        job->dropped -= known->serial == 0;
        *known = part;
        return;
    }
    size_t place = place_of(job, &part);
    array_append(job->parts, job->count, part);
    memmove(&job->parts[place + 1], &job->parts[place], (job->count - 1 - place) * sizeof part);
    job->parts[place] = part;
}

static void drop(struct stored_job *job, struct stored_part *part)
{
    job->dropped += part->serial != 0;
    job->bytes -= part->bytes;
    part->bytes = part->serial = 0;
}

/* Only when they are half, or deleting a job would take the square of its checkpoints. */
static void sweep_dropped(struct usage *usage, struct stored_job *job)
{
    if (2 * job->dropped < job->count)
        return;
    size_t kept = 0;
    for (size_t i = 0; i < job->count; i++)
        if (job->parts[i].serial)
            job->parts[kept++] = job->parts[i];
    job->count = kept;
    job->dropped = 0;
    if (kept == 0)
        free_job(usage, job);
}

static void drop_range(const struct store *store, const struct job *of, struct stored_part first,
                       struct stored_part last)
{
    if (!store->usage)
        return;
    scoped_usage usage = lock(store);
    struct stored_job *job = find_job(usage, of);
    if (!job)
        return;
    for (size_t i = place_of(job, &first);
         i < job->count && compare_parts(&job->parts[i], &last) <= 0; i++)
        drop(job, &job->parts[i]);
    sweep_dropped(usage, job);
}

static uint64_t sum_up(const struct usage *usage, uint32_t uid)
{
    uint64_t bytes = 0;
    list_each (struct stored_job, job, &usage->jobs, link)
        bytes += job->job.uid == uid ? job->bytes : 0;
    return bytes;
}

static struct stored_part part_of(const struct task *task, uint64_t bytes)
{
    return (struct stored_part){checkpoint_ref_of(task->part.commit->checkpoint), task->part.number,
                                bytes};
}

bool usage_add_part(const struct store *store, const struct task *task, uint64_t bytes,
                    struct error *error)
{
    if (!store->usage)
        return true;
    scoped_usage usage = lock(store);
    uint64_t used_bytes = task->limits.quota_bytes ? sum_up(usage, task->job.uid) : 0;
    if (!disk_limits_check_quota(&task->limits, task->job.uid, used_bytes, bytes, error))
        return false;
    put_part(usage, &task->job, part_of(task, bytes));
    return true;
}

void usage_drop_part(const struct store *store, const struct task *task)
{
    drop_range(store, &task->job, part_of(task, 0), part_of(task, 0));
}

void usage_drop_checkpoint(const struct store *store, const struct job *job,
                           struct checkpoint_ref ref)
{
    drop_range(store, job, (struct stored_part){ref, 0}, (struct stored_part){ref, UINT32_MAX});
}

uint64_t usage_serial(const struct store *store)
{
    if (!store->usage)
        return 0;
    scoped_usage usage = lock(store);
    return usage->serial;
}

static bool is_counted(const struct store *store, const struct job *job,
                       const struct stored_part *part)
{
    scoped_usage usage = lock(store);
    const struct stored_part *known = find_part(find_job(usage, job), part);
    return known && known->serial;
}

static void count_stored(const struct store *store, const struct job *job, struct stored_part part)
{
    scoped_fd directory = store_open_checkpoint(store, job, part.ref);
    SCOPED(part_source_clear) struct part_source read = {0};
    if (!manifest_read(directory, part.number, &read.sealed_manifest))
        return;
    read.manifest = manifest_unseal(read.sealed_manifest, &(struct error){0});
    if (!read.manifest)
        return;
    /* A reconcile knows only the job's key, and the manifest has its name. */
    struct job named;
    job_init(&named, job->uid, read.manifest->job);
    part.bytes = usage_of_manifest(read.manifest);
    /* A removal drops it after the manifest has gone, and so after this. */
    scoped_usage usage = lock(store);
    if (faccessat(directory, layout_manifest(part.number).text, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        put_part(usage, job_equal(&named, job) ? &named : job, part);
}

static void drop_unseen(const struct store *store, const struct job *of, const struct scan *scan,
                        uint64_t serial)
{
    scoped_usage usage = lock(store);
    struct stored_job *job = find_job(usage, of);
    if (!job)
        return;
    for (size_t i = 0; i < job->count; i++)
        if (job->parts[i].serial <= serial && !scan_find(scan, job->parts[i].ref))
            drop(job, &job->parts[i]);
    sweep_dropped(usage, job);
}

void usage_reconcile(const struct store *store, const struct job *job, const struct scan *scan,
                     uint64_t serial)
{
    if (!store->usage)
        return;
    drop_unseen(store, job, scan, serial);
    for (size_t i = 0; i < scan->count; i++) {
        for (size_t j = 0; j < scan->found[i].parts.count; j++) {
            struct stored_part part = {scan->found[i].ref, scan->found[i].parts.items[j]};
            if (!is_counted(store, job, &part))
                count_stored(store, job, part);
        }
    }
}

void usage_list(const struct store *store, struct disk_use *use)
{
    scoped_usage usage = lock(store);
    list_each (struct stored_job, job, &usage->jobs, link) {
        const char *name = job->job.name[0] ? job->job.name : job->job.key.text;
        array_append(use->jobs, use->job_count,
                     ((struct job_use){job->job.uid, memory_copy_text(name), job->bytes}));
    }
}
