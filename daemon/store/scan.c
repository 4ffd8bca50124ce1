#include "daemon/store/scan.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/error.h"
#include "common/rules.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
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
#include "proto/limits.h"

static bool add_jobs(int directory, uint32_t uid, struct job **jobs, size_t *count)
{
    scoped_names keys = {0};
    if (!fs_list(directory, SIZE_MAX, &keys))
        return store_is_absent();
    for (size_t i = 0; i < keys.count; i++) {
        struct job job;
        if (job_init_from_key(&job, uid, keys.items[i]))
            array_append(*jobs, *count, job);
    }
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
    if (*count)
        qsort(*jobs, *count, sizeof **jobs, job_compare);
    size_t distinct = 0;
    for (size_t i = 0; i < *count; i++)
        if (i == 0 || !job_equal(&(*jobs)[i], &(*jobs)[distinct - 1]))
            (*jobs)[distinct++] = (*jobs)[i];
    *count = distinct;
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

static bool list_checkpoints(const struct store *store, const struct job *job, struct scan *scan,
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
    if (!list_checkpoints(store, &task->job, &task->scan, error))
        return false;
    if (task->scan.with_parts)
        usage_reconcile(store, &task->job, &task->scan, serial);
    return true;
}

/* A user may own their directory, and what they put in it must not pass for another's. */
static bool is_in_its_place(const Pb__Manifest *manifest, const struct job *job,
                            struct checkpoint_ref ref, uint32_t part)
{
    const Pb__Checkpoint *checkpoint = manifest->commit->checkpoint;
    return manifest_is_of(manifest, job, ref, part) && part <= checkpoint->world_size &&
           rules_check_series_name(checkpoint->series, &(struct error){0}) &&
           protobuf_c_message_get_packed_size(&manifest->commit->base) <= LIMIT_FRAME_BYTES;
}

static void add_part(Pb__Inventory *inventory, Pb__StoredCheckpoint **stored, uint32_t generation,
                     const Pb__Manifest *manifest)
{
    if (!*stored) {
        *stored = message_copy(&(Pb__StoredCheckpoint)MESSAGE(
            stored_checkpoint, .commit = manifest->commit, .has_generation = generation > 0,
            .generation = generation));
        array_append(inventory->checkpoints, inventory->n_checkpoints, *stored);
    }
    if (!*inventory->job) {
        free(inventory->job);
        inventory->job = memory_copy_text(manifest->job);
    }
    uint64_t bytes = 0;
    for (size_t i = 0; i < manifest->n_entries; i++)
        bytes += manifest->entries[i]->bytes;
    array_append((*stored)->parts, (*stored)->n_parts, manifest->part);
    array_append((*stored)->bytes, (*stored)->n_bytes, bytes);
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
        read.manifest = manifest_unseal(read.sealed_manifest, error);
        if (!read.manifest && error->code != ERROR_LOST)
            return fail(error, error->code, "cannot use a manifest of %s: %s", job->key.text,
                        error->text);
        if (read.manifest && is_in_its_place(read.manifest, job, found->ref, part))
            add_part(inventory, &stored, found->ref.generation, read.manifest);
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
    Pb__Inventory *inventory = message_copy(&(Pb__Inventory)MESSAGE(
        inventory, .uid = job->uid, .job = index ? index->record->name : ""));
    inventory->index = index;

    SCOPED(scan_clear) struct scan scan = {.with_parts = true};
    bool sound = list_checkpoints(store, job, &scan, error);
    for (size_t i = 0; sound && i < scan.count; i++, task->progress++)
        sound = add_checkpoint(store, job, &scan.found[i], inventory, error);
    if (*inventory->job)
        array_append(task->inventory.items, task->inventory.count, inventory);
    else
        message_free(inventory);
    return sound;
}

bool store_inventory(const struct store *store, struct task *task, struct error *error)
{
    scoped_memory struct job *jobs = NULL;
    size_t count = 0;
    bool sound = list_jobs(store, &jobs, &count, error);
    for (size_t i = 0; sound && i < count; i++, task->progress++)
        sound = add_inventory(store, task, &jobs[i], error);
    return sound;
}
