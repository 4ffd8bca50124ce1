#include "daemon/archive/s3.h"

#include <stdlib.h>

#include "common/error.h"
#include "daemon/archive/backend.h"
#include "daemon/archive/s3/client.h"
#include "daemon/archive/s3/contents.h"
#include "daemon/archive/s3/download.h"
#include "daemon/archive/s3/objects.h"
#include "daemon/archive/s3/upload.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/model/archive_options.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

struct bucket {
    struct archive_handle handle;
    struct s3_session session;
};

static const struct s3_session *session_of(struct archive_handle *handle)
{
    return &container_of(handle, struct bucket, handle)->session;
}

static bool start(struct archive *archive, const struct archive_options *options,
                  struct error *error)
{
    archive->state = s3_client_new(archive->address, options, error);
    return archive->state != NULL;
}

static void stop(struct archive *archive)
{
    s3_client_free(archive->state);
}

static struct archive_handle *open_bucket(const struct archive *archive, struct task *task,
                                          struct error *error)
{
    (void)error;
    struct bucket *bucket = memory_new(struct bucket);
    *bucket = (struct bucket){{archive}, {archive->state, task}};
    return &bucket->handle;
}

static void close_bucket(struct archive_handle *handle)
{
    free(container_of(handle, struct bucket, handle));
}

static bool get(struct archive_handle *handle, const char *path, size_t most_bytes,
                struct blob *contents, struct error *error)
{
    return s3_get(session_of(handle), path, most_bytes, contents, error);
}

static bool put(struct archive_handle *handle, const char *path, struct blob contents,
                struct error *error)
{
    return s3_put(session_of(handle), path, contents, error);
}

static bool delete_file(struct archive_handle *handle, const char *path, struct error *error)
{
    return s3_delete(session_of(handle), path, error);
}

static bool list(struct archive_handle *handle, const char *directory, size_t most,
                 struct names *names, struct error *error)
{
    return s3_list(session_of(handle), directory, most, names, error);
}

static bool perform(struct archive_handle *handle, struct task *task, struct error *error)
{
    const struct s3_session *session = session_of(handle);
    const struct store *store = handle->archive->store;
    switch (task->kind) {
    case TASK_ARCHIVE_UPLOAD:
        return s3_upload(session, store, error);
    case TASK_ARCHIVE_DOWNLOAD:
        return s3_download(session, store, error);
    case TASK_ARCHIVE_VERIFY:
        return s3_verify(session, NULL, error);
    case TASK_ARCHIVE_SCRUB:
        return s3_verify(session, store->scrub_throttle, error);
    case TASK_ARCHIVE_WRITE_INDEX:
        return s3_write_index(session, error);
    case TASK_ARCHIVE_REMOVE:
        return s3_remove_checkpoint(session, error);
    case TASK_ARCHIVE_SCAN_JOB:
        return s3_scan_job(session, error);
    default:
        return s3_inventory(session, error);
    }
}

const struct archive_backend s3_backend = {
    .start = start,
    .stop = stop,
    .open = open_bucket,
    .close = close_bucket,
    .get = get,
    .put = put,
    .remove = delete_file,
    .list = list,
    .perform = perform,
};
