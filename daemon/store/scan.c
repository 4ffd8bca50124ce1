#include "daemon/store/scan.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/files/inventory.h"
#include "daemon/files/manifest.h"
#include "daemon/files/source.h"
#include "daemon/io/fs.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/directories.h"
#include "daemon/store/index.h"
#include "daemon/store/store.h"
#include "daemon/store/usage.h"

static bool add_jobs(int directory, uint32_t uid, struct job **jobs, size_t *count)
{
    scoped_names keys = {0};
    if (!fs_list(directory, SIZE_MAX, &keys))
        return store_is_absent();
    inventory_add_jobs(uid, &keys, jobs, count);
    return true;
}

static bool list_jobs(const struct store *store, struct job **jobs, size_t *count,
                      struct error *error)
{
    SCOPED(numbers_clear) struct numbers uids = {0};
    if (!store_list_users(store, LAYOUT_USERS, &uids, error) ||
        !store_list_users(store, LAYOUT_INDEXES, &uids, error))
        return false;
    for (size_t i = 0; i < uids.count; i++) {
        scoped_fd stored = store_open_area(store, uids.items[i], LAYOUT_JOBS);
        bool listed = add_jobs(stored, uids.items[i], jobs, count);
        scoped_fd indexed = listed ? store_open_indexes(store, uids.items[i]) : -1;
        if (!listed || !add_jobs(indexed, uids.items[i], jobs, count))
            return fail_errno(error, "cannot list the jobs of uid %" PRIu32 " in %s", uids.items[i],
                              store->path);
    }
    *count = inventory_sort_jobs(*jobs, *count);
    return true;
}

bool store_scan(const struct store *store, struct task *task, struct error *error)
{
    return list_jobs(store, &task->jobs.items, &task->jobs.count, error);
}

static bool parse_part(const char *name, uint32_t *part)
{
    scoped_memory char *manifest = memory_format("%s.manifest", name);
    return layout_parse_manifest(manifest, part);
}

/* Those that have both their manifest and their directory. */
static bool list_parts(int job_dir, const char *name, struct found_checkpoint *found)
{
    struct numbers *parts = &found->parts;
    struct stat status;
    scoped_fd directory = fs_open_dir(job_dir, name);
    scoped_names names = {0};
    if (!fs_list(directory, SIZE_MAX, &names))
        return store_is_absent();
    if (fstatat(directory, LAYOUT_SCRUBBED, &status, AT_SYMLINK_NOFOLLOW) == 0)
        found->touched_ms =
            status.st_mtim.tv_sec * INT64_C(1000) + status.st_mtim.tv_nsec / 1000000;
    SCOPED(numbers_clear) struct numbers with_files = {0};
    uint32_t part;
    for (size_t i = 0; i < names.count; i++)
        if (parse_part(names.items[i], &part))
            numbers_add(&with_files, part);
    numbers_sort(&with_files);
    for (size_t i = 0; i < names.count; i++)
        if (layout_parse_manifest(names.items[i], &part) &&
            numbers_sorted_contain(with_files.items, with_files.count, part))
            numbers_add(parts, part);
    numbers_sort(parts);
    return true;
}

bool store_list_checkpoints(const struct store *store, const struct job *job, struct scan *scan,
                            struct error *error)
{
    scoped_fd job_dir = store_open_job(store, job);
    scoped_names names = {0};
    bool listed = fs_list(job_dir, SIZE_MAX, &names) || store_is_absent();
    for (size_t i = 0; listed && i < names.count; i++) {
        struct found_checkpoint found = {0};
        if (!layout_parse_checkpoint(names.items[i], &found.ref))
            continue;
        listed = !scan->with_parts || list_parts(job_dir, names.items[i], &found);
        array_append(scan->found, scan->count, found);
    }
    if (scan->count)
        qsort(scan->found, scan->count, sizeof *scan->found, checkpoint_ref_compare);
    return listed || fail_errno(error, "cannot list the job's checkpoints in %s", store->path);
}

bool store_scan_job(const struct store *store, struct task *task, struct error *error)
{
    Pb__JobIndex *index;
    if (!store_read_index(store, &task->job, &index, error))
        return false;
    task->scan.index_catalog = index ? index->catalog : 0;
    task->scan.index_sequence = index ? index->record->sequence : 0;
    message_free(index);
    uint64_t serial = usage_serial(store);
    if (!store_list_checkpoints(store, &task->job, &task->scan, error))
        return false;
    if (task->scan.with_parts)
        usage_reconcile(store, &task->job, &task->scan, serial);
    return true;
}

static bool is_damage(void)
{
    return store_is_absent() || errno == EBADMSG || errno == ENODATA || errno == EIO ||
           errno == EUCLEAN;
}

/* A manifest that is damaged, or has just been pruned, is skipped, but not a newer one. */
static bool add_checkpoint(const struct store *store, const struct job *job,
                           const struct found_checkpoint *found, Pb__Inventory *inventory,
                           struct error *error)
{
    scoped_fd directory = store_open_checkpoint(store, job, found->ref);
    Pb__StoredCheckpoint *stored = NULL;
    for (size_t i = 0; directory >= 0 && i < found->parts.count; i++) {
        uint32_t part = found->parts.items[i];
        SCOPED(part_source_clear) struct part_source read = {0};
        if (!manifest_read(directory, part, &read.sealed_manifest) && !is_damage())
            return fail_errno(error, "cannot read a manifest of %s", job->key.text);
        if (!inventory_add_part(inventory, &stored, job, found->ref, part, read.sealed_manifest,
                                error))
            return false;
    }
    return directory >= 0 || is_damage() ||
           fail_errno(error, "cannot open a checkpoint of %s", job->key.text);
}

static bool add_inventory(const struct store *store, struct task *task, const struct job *job,
                          struct error *error)
{
    Pb__JobIndex *index;
    if (!store_read_index(store, job, &index, error))
        return false;
    Pb__Inventory *inventory = inventory_begin(job, index);

    SCOPED(scan_clear) struct scan scan = {.with_parts = true};
    bool listed = store_list_checkpoints(store, job, &scan, error);
    for (size_t i = 0; listed && i < scan.count; i++, task->progress++)
        listed = add_checkpoint(store, job, &scan.found[i], inventory, error);
    inventory_finish(inventory, task);
    return listed;
}

bool store_inventory(const struct store *store, struct task *task, struct error *error)
{
    scoped_memory struct job *jobs = NULL;
    size_t count = 0;
    bool listed = list_jobs(store, &jobs, &count, error);
    for (size_t i = 0; listed && i < count; i++, task->progress++)
        listed = add_inventory(store, task, &jobs[i], error);
    return listed;
}
