#include "daemon/store/index.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/io/fs.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/directories.h"
#include "daemon/store/store.h"
#include "proto/limits.h"

bool store_write_index(const struct store *store, struct task *task, struct error *error)
{
    scoped_fd user = store_open_indexes(store, task->job.uid);
    if (user < 0 && errno == ENOENT) {
        scoped_fd indexes =
            fs_ensure_dir(store->fd, LAYOUT_INDEXES, store_mode(store, FS_PRIVATE_DIR));
        user = fs_ensure_dir(indexes, layout_user(task->job.uid).text,
                             store_mode(store, FS_PRIVATE_DIR));
        if (user < 0 || fsync(indexes) < 0 || fsync(store->fd) < 0)
            return fail_errno(error, "cannot make %s/" LAYOUT_INDEXES, store->path);
    }
    struct blob sealed = message_seal(task->index);
    scoped_memory uint8_t *bytes = sealed.data;
    scoped_memory char *draft = store_draft_name(store, task->job.key.text);
    return fs_replace(user, task->job.key.text, draft, store_mode(store, 0600),
                      (struct blob){bytes, sealed.size}) ||
           fail_errno(error, "cannot write the job's index in %s", store->path);
}

bool store_read_index(const struct store *store, const struct job *job, Pb__JobIndex **index,
                      struct error *error)
{
    *index = NULL;
    struct blob sealed;
    scoped_fd user = store_open_indexes(store, job->uid);
    if (!fs_read_file(user, job->key.text, LIMIT_PEER_FRAME_BYTES, &sealed))
        return errno == ENOENT || errno == EBADMSG ||
               fail_errno(error, "cannot read the job's index in %s", store->path);
    *index = message_unseal(&pb__job_index__descriptor, sealed, error);
    free(sealed.data);
    return *index || error->code == ERROR_LOST ||
           fail(error, error->code, "cannot use the job's index in %s: %s", store->path,
                error->text);
}
