#include "daemon/archive/archive.h"

#include <unistd.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/archive/backend.h"
#include "daemon/archive/directory.h"
#include "daemon/archive/ownership.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

void archive_init(struct archive *archive, const char *address, const struct store *store)
{
    *archive = (struct archive){*address ? &directory_backend : NULL, address, store};
}

static void close_handle(struct archive_handle **handle)
{
    if (*handle)
        (*handle)->archive->backend->close(*handle);
}

static archive_operation *operation_for(const struct archive_backend *backend, enum task_kind kind)
{
    archive_operation *const operations[TASK_KIND_COUNT] = {
        [TASK_ARCHIVE_UPLOAD] = backend->upload,
        [TASK_ARCHIVE_DOWNLOAD] = backend->download,
        [TASK_ARCHIVE_VERIFY] = backend->verify,
        [TASK_ARCHIVE_WRITE_INDEX] = backend->write_index,
        [TASK_ARCHIVE_REMOVE] = backend->remove,
        [TASK_ARCHIVE_SCAN_JOB] = backend->scan_job,
        [TASK_ARCHIVE_INVENTORY] = backend->inventory,
    };
    return operations[kind];
}

static bool perform(const struct archive *archive, struct task *task, struct error *error)
{
    const struct archive_backend *backend = archive->backend;
    /* Another node may ask for it. */
    if (!backend)
        return fail(error, ERROR_UNAVAILABLE, "this node has no --archive");
    SCOPED(close_handle) struct archive_handle *handle = backend->open(archive, error);
    struct archive_id found = {0};
    bool identified = handle && ownership_read(handle, task->archive.label, &found, error);
    if (task_uses_archive(task))
        return identified && archive_id_check_use(task, found, error) &&
               operation_for(backend, task->kind)(handle, task, error);
    /* A mount that is missing explains a failure best, and what lies beneath it has no label. */
    if ((!found.label && !backend->check_address(archive, error)) || !identified)
        return false;
    if (task->kind == TASK_ARCHIVE_CLAIM)
        return ownership_claim(handle, task, found, error);
    task->probe.found = found;
    task->probe.is_volatile = backend->is_volatile(handle);
    return true;
}

void archive_perform(const struct archive *archive, struct task *task)
{
    if (perform(archive, task, &task->error))
        task->error.code = ERROR_NONE;
}
