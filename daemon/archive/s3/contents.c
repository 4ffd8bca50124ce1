#include "daemon/archive/s3/contents.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/parallel.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/archive/s3/objects.h"
#include "daemon/archive/s3/pieces.h"
#include "daemon/archive/s3/upload.h"
#include "daemon/base/memory.h"
#include "daemon/files/inventory.h"
#include "daemon/files/manifest.h"
#include "daemon/files/source.h"
#include "daemon/io/fs.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "proto/limits.h"

enum {
    /* Paths in memory at once. */
    REMOVAL_BATCH = 10 * 1000
};

struct removal {
    const struct s3_session *session;
    const char *checkpoint;
    struct names paths;
};

struct manifests {
    const struct s3_session *session;
    const char *checkpoint;
    const uint32_t *parts;
    struct blob sealed[PARALLEL_MAX_THREADS];
};

bool s3_write_index(const struct s3_session *session, struct error *error)
{
    scoped_memory char *path = s3_index_path(&session->task->job);
    struct blob sealed = message_seal(session->task->index);
    bool written = s3_put(session, path, sealed, error);
    free(sealed.data);
    return written;
}

/* Gives NULL for one that is missing or damaged. */
static bool read_index(const struct s3_session *session, const struct job *job,
                       Pb__JobIndex **index, struct error *error)
{
    *index = NULL;
    scoped_memory char *path = s3_index_path(job);
    struct blob sealed;
    if (!s3_get(session, path, LIMIT_PEER_FRAME_BYTES, &sealed, error))
        return error->code == ERROR_LOST;
    if (!sealed.data)
        return true;
    *index = message_unseal(&pb__job_index__descriptor, sealed, error);
    free(sealed.data);
    return *index || error->code == ERROR_LOST ||
           fail(error, error->code, "cannot use the job's index in %s: %s",
                session->client->address, error->text);
}

static bool list_checkpoints(const struct s3_session *session, const struct job *job,
                             struct scan *scan, struct error *error)
{
    scoped_memory char *directory = s3_job_path(job);
    scoped_names names = {0};
    if (!s3_list(session, directory, SIZE_MAX, &names, error))
        return false;
    for (size_t i = 0; i < names.count; i++) {
        struct found_checkpoint found = {0};
        if (layout_parse_checkpoint(names.items[i], &found.ref))
            array_append(scan->found, scan->count, found);
    }
    if (scan->count)
        qsort(scan->found, scan->count, sizeof *scan->found, checkpoint_ref_compare);
    return true;
}

bool s3_scan_job(const struct s3_session *session, struct error *error)
{
    struct task *task = session->task;
    Pb__JobIndex *index;
    if (!read_index(session, &task->job, &index, error))
        return false;
    task->scan.index_catalog = index ? index->catalog : 0;
    task->scan.index_sequence = index ? index->record->sequence : 0;
    message_free(index);
    return list_checkpoints(session, &task->job, &task->scan, error);
}

static bool get_manifest(void *context, size_t index, struct error *error)
{
    struct manifests *manifests = context;
    scoped_memory char *path = s3_manifest_path(manifests->checkpoint, manifests->parts[index]);
    return s3_get(manifests->session, path, PART_MANIFEST_BYTES, &manifests->sealed[index],
                  error) ||
           error->code == ERROR_LOST;
}

static bool add_checkpoint(const struct s3_session *session, const struct job *job,
                           struct checkpoint_ref ref, Pb__Inventory *inventory, struct error *error)
{
    scoped_memory char *checkpoint = s3_checkpoint_path(job, ref);
    scoped_names names = {0};
    bool added = s3_list(session, checkpoint, SIZE_MAX, &names, error);
    SCOPED(numbers_clear) struct numbers parts = {0};
    uint32_t part;
    for (size_t i = 0; i < names.count; i++)
        if (layout_parse_manifest(names.items[i], &part))
            numbers_add(&parts, part);
    numbers_sort(&parts);
    Pb__StoredCheckpoint *stored = NULL;
    for (size_t first = 0; added && first < parts.count; first += PARALLEL_MAX_THREADS) {
        struct manifests batch = {session, checkpoint, &parts.items[first]};
        size_t count =
            parts.count - first < PARALLEL_MAX_THREADS ? parts.count - first : PARALLEL_MAX_THREADS;
        added = s3_for_each(session, count, get_manifest, &batch, error);
        for (size_t i = 0; i < count; i++) {
            added = added && inventory_add_part(inventory, &stored, job, ref, batch.parts[i],
                                                batch.sealed[i], error);
            free(batch.sealed[i].data);
        }
    }
    return added;
}

static bool add_job(const struct s3_session *session, const struct job *job, struct error *error)
{
    Pb__JobIndex *index;
    if (!read_index(session, job, &index, error))
        return false;
    Pb__Inventory *inventory = inventory_begin(job, index);
    SCOPED(scan_clear) struct scan scan = {0};
    bool added = list_checkpoints(session, job, &scan, error);
    for (size_t i = 0; added && i < scan.count; i++)
        added = add_checkpoint(session, job, scan.found[i].ref, inventory, error);
    inventory_finish(inventory, session->task);
    return added;
}

/* Adds those that are in TOP/UID/, followed by `rest`. */
static bool list_jobs(const struct s3_session *session, const char *top, const char *rest,
                      struct job **jobs, size_t *count, struct error *error)
{
    scoped_names users = {0};
    bool listed = s3_list(session, top, SIZE_MAX, &users, error);
    for (size_t i = 0; listed && i < users.count; i++) {
        uint64_t uid;
        if (!text_to_number(users.items[i], UINT32_MAX, &uid))
            continue;
        scoped_memory char *directory = memory_format("%s/%s%s", top, users.items[i], rest);
        scoped_names keys = {0};
        listed = s3_list(session, directory, SIZE_MAX, &keys, error);
        inventory_add_jobs((uint32_t)uid, &keys, jobs, count);
    }
    return listed;
}

bool s3_inventory(const struct s3_session *session, struct error *error)
{
    scoped_memory struct job *jobs = NULL;
    size_t count = 0;
    bool added = list_jobs(session, LAYOUT_USERS, "/" LAYOUT_JOBS, &jobs, &count, error) &&
                 list_jobs(session, LAYOUT_INDEXES, "", &jobs, &count, error);
    count = inventory_sort_jobs(jobs, count);
    for (size_t i = 0; added && i < count; i++)
        added = add_job(session, &jobs[i], error);
    return added;
}

static bool abort_marked_uploads(const struct removal *removal, const char *path,
                                 struct error *error)
{
    SCOPED(part_source_clear) struct part_source marker = {0};
    if (!s3_get(removal->session, path, PART_MANIFEST_BYTES, &marker.sealed_manifest, error))
        return error->code == ERROR_LOST;
    marker.manifest = manifest_unseal(marker.sealed_manifest, &(struct error){0});
    return !marker.manifest ||
           s3_abort_uploads(removal->session, removal->checkpoint, marker.manifest, error);
}

static bool remove_object(void *context, size_t index, struct error *error)
{
    const struct removal *removal = context;
    const char *name = removal->paths.items[index];
    const char *suffix = strrchr(name, '.');
    bool is_marker = !strchr(name, '/') && suffix && strcmp(suffix, UPLOADING_SUFFIX) == 0;
    scoped_memory char *path = memory_format("%s/%s", removal->checkpoint, name);
    return (!is_marker || abort_marked_uploads(removal, path, error)) &&
           s3_delete(removal->session, path, error);
}

/* A listing has each part's manifest before its files, so that goes first. */
bool s3_remove_checkpoint(const struct s3_session *session, struct error *error)
{
    scoped_memory char *checkpoint = s3_checkpoint_path(&session->task->job, session->task->ref);
    for (bool more = true; more;) {
        struct removal removal = {session, checkpoint};
        bool removed = s3_list_tree(session, checkpoint, REMOVAL_BATCH, &removal.paths, error) &&
                       s3_for_each(session, removal.paths.count, remove_object, &removal, error);
        more = removal.paths.count >= REMOVAL_BATCH;
        names_clear(&removal.paths);
        if (!removed)
            return false;
    }
    return true;
}
