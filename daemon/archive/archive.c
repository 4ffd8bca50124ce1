#include "daemon/archive/archive.h"

#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/archive/backend.h"
#include "daemon/archive/directory.h"
#include "daemon/archive/ownership.h"
#include "daemon/archive/s3.h"
#include "daemon/archive/s3/location.h"
#include "daemon/model/archive_options.h"
#include "daemon/model/archive_owner.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

bool archive_is_url(const char *address)
{
    return *address != '/' && strstr(address, ":/");
}

bool archive_check_address(const char *address, struct error *error)
{
    if (text_after(S3_SCHEME, address))
        return s3_location_parse(address, &(struct s3_location){0}, error);
    return !archive_is_url(address) || fail(error, ERROR_INVALID,
                                            "give a directory or s3://BUCKET/PREFIX; a server's "
                                            "address goes in AWS_ENDPOINT_URL");
}

bool archive_start(struct archive *archive, const char *address,
                   const struct archive_options *options, const struct store *store,
                   struct error *error)
{
    const struct archive_backend *backend =
        text_after(S3_SCHEME, address) ? &s3_backend : &directory_backend;
    *archive = (struct archive){.address = address, .store = store};
    if (*address && backend->start && !backend->start(archive, options, error))
        return fail(error, error->code, "cannot use the archive %s: %s", address, error->text);
    archive->backend = *address ? backend : NULL;
    return true;
}

void archive_stop(struct archive *archive)
{
    if (archive->backend && archive->backend->stop)
        archive->backend->stop(archive);
}

static void close_handle(struct archive_handle **handle)
{
    if (*handle)
        (*handle)->archive->backend->close(*handle);
}

static bool perform(const struct archive *archive, struct task *task, struct error *error)
{
    const struct archive_backend *backend = archive->backend;
    /* Another node may ask for it. */
    if (!backend)
        return fail(error, ERROR_UNAVAILABLE, "this node has no --archive");
    SCOPED(close_handle) struct archive_handle *handle = backend->open(archive, task, error);
    struct archive_id found = {0};
    bool identified = handle && ownership_read(handle, task->archive.label, &found, error);
    if (task_uses_archive(task))
        return identified && task_check_archive(task, found, error) &&
               backend->perform(handle, task, error);
    /* A mount that is missing explains a failure best, and what lies beneath it has no label. */
    if ((!found.label && backend->check_address && !backend->check_address(archive, error)) ||
        !identified)
        return false;
    if (task->kind == TASK_ARCHIVE_CLAIM)
        return ownership_claim(handle, task, found, error);
    if (task->kind == TASK_ARCHIVE_LEASE)
        return ownership_renew(handle, task, found, error);
    task->ownership.id = found;
    task->ownership.is_volatile = backend->is_volatile && backend->is_volatile(handle);
    return ownership_read_leases(handle, &task->ownership.others, error);
}

void archive_perform(const struct archive *archive, struct task *task)
{
    if (perform(archive, task, &task->error))
        task->error.code = ERROR_NONE;
    if (!task_uses_archive(task))
        task->ownership.is_misconfigured =
            archive_is_url(archive->address) &&
            (task->error.code == ERROR_INVALID || task->error.code == ERROR_DENIED);
}
