#include "daemon/store/checkpoints.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/io/fs.h"
#include "daemon/model/layout.h"
#include "daemon/model/task.h"
#include "daemon/store/directories.h"
#include "daemon/store/store.h"
#include "daemon/store/usage.h"
#include "daemon/store/users.h"

enum {
    /* A job's directory is removed with its last checkpoint, perhaps just as we enter it. */
    DIRECTORY_TRIES = 8
};

bool place_open(struct place *place, const struct store *store, struct task *task,
                struct error *error)
{
    *place = (struct place){store_open_area(store, task->job.uid, LAYOUT_JOBS), -1, -1};
    /* A node can hold copies for a user who has never been on it. */
    if (place->jobs < 0 && errno == ENOENT) {
        if (!store_prepare_user(store, task, error))
            return false;
        place->jobs = store_open_area(store, task->job.uid, LAYOUT_JOBS);
    }
    struct layout_name name =
        layout_checkpoint(checkpoint_ref_of_copy(task->part.commit, store->is_archive));
    for (int try = 0;
         try < DIRECTORY_TRIES && place->directory < 0 && (try == 0 || errno == ENOENT); try++) {
        scope_close(&place->job);
        place->job =
            fs_ensure_dir(place->jobs, task->job.key.text, store_mode(store, FS_PUBLIC_DIR));
        place->directory = fs_ensure_dir(place->job, name.text, store_mode(store, FS_PUBLIC_DIR));
    }
    return place->directory >= 0 || fail_errno(error, "cannot make its directory");
}

bool place_sync(const struct place *place, struct error *error)
{
    return (fsync(place->directory) == 0 && fsync(place->job) == 0 && fsync(place->jobs) == 0) ||
           fail_errno(error, "cannot sync its directory");
}

void place_close(struct place *place)
{
    scope_close(&place->directory);
    scope_close(&place->job);
    scope_close(&place->jobs);
}

bool store_remove_checkpoint(const struct store *store, struct task *task, struct error *error)
{
    scoped_fd jobs = store_open_area(store, task->job.uid, LAYOUT_JOBS);
    scoped_fd job_dir = fs_open_dir(jobs, task->job.key.text);
    /* A reader's lock outlasts a restart, which its lease does not. A later reconcile tries again.
     */
    scoped_fd lock =
        store->is_archive ? -1 : fs_open_dir(job_dir, layout_checkpoint(task->ref).text);
    if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return true;
    if (job_dir < 0
            ? !store_is_absent()
            : !fs_remove_tree_stepwise(job_dir, layout_checkpoint(task->ref).text, &task->progress))
        return fail_errno(error, "cannot remove checkpoint %" PRIu64, task->ref.id);
    usage_drop_checkpoint(store, &task->job, task->ref);
    /* Succeeds only if that was the last. */
    unlinkat(jobs, task->job.key.text, AT_REMOVEDIR);
    return true;
}
