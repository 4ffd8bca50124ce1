/*
 * Each user has a directory that only they can enter, and that belongs to the daemon, as does all
 * in it but `work`. So a user can read their checkpoints, and can neither change nor hide them.
 */
#include "daemon/store/users.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/acl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/io/fs.h"
#include "daemon/model/layout.h"
#include "daemon/model/task.h"
#include "daemon/store/directories.h"
#include "daemon/store/store.h"
#include "daemon/store/work.h"

static bool make_area(int user, const char *area, mode_t mode, uid_t owner)
{
    scoped_fd fd = fs_ensure_dir(user, area, mode);
    return fd >= 0 && fs_give_to(fd, owner);
}

/* On a file system without access lists, the only way to let a user in is to give it to them. */
static bool let_in(int directory, uid_t uid)
{
    if (uid == geteuid())
        return true;
    scoped_memory char *text = memory_format("u::rwx,u:%u:r-x,g::---,m::r-x,o::---", uid);
    acl_t acl = memory_require(acl_from_text(text));
    int errnum = acl_set_fd(directory, acl) < 0 ? errno : 0;
    acl_free(acl);
    errno = errnum;
    if (!errnum)
        return fs_give_to(directory, geteuid());
    return errnum == EOPNOTSUPP && fs_give_to(directory, uid) &&
           fchmod(directory, FS_PRIVATE_DIR) == 0;
}

bool store_prepare_user(const struct store *store, struct task *task, struct error *error)
{
    uint32_t uid = task->job.uid;
    bool again = task->kind == TASK_PREPARE_USER && task->prepare.again;
    scoped_fd work = again ? store_open_area(store, uid, LAYOUT_WORK) : -1;
    if (work >= 0)
        return true;
    scoped_fd users = fs_ensure_dir(store->fd, LAYOUT_USERS, store_mode(store, FS_PASSAGE_DIR));
    scoped_fd user = fs_ensure_dir(users, layout_user(uid).text, store_mode(store, FS_PRIVATE_DIR));
    scoped_fd jobs = fs_ensure_dir(user, LAYOUT_JOBS, store_mode(store, FS_PUBLIC_DIR));
    /* In an archive, it may be another node's, or the file server may choose its owner. */
    bool made =
        jobs >= 0 &&
        (store->is_archive ||
         (fs_give_to(jobs, geteuid()) && make_area(user, LAYOUT_WORK, FS_PRIVATE_DIR, uid) &&
          make_area(user, LAYOUT_TEMP, FS_PRIVATE_DIR, geteuid()) && let_in(user, uid)));
    if (!made || fsync(user) < 0 || fsync(users) < 0 || fsync(store->fd) < 0)
        return fail_errno(error, "cannot make the directories of uid %" PRIu32 " in %s", uid,
                          store->path);
    return true;
}

/* A copy of the store may have left the access lists behind. */
static bool let_in_again(const struct store *store, uint32_t uid, struct error *error)
{
    scoped_fd user = store_open_area(store, uid, ".");
    return !store->serves_all_users || (user >= 0 && let_in(user, uid)) ||
           fail_errno(error, "cannot let uid %" PRIu32 " into its directory", uid);
}

bool store_recover_users(const struct store *store, struct error *error)
{
    SCOPED(numbers_clear) struct numbers uids = {0};
    bool recovered = store_list_users(store, LAYOUT_USERS, &uids, error);
    for (size_t i = 0; i < uids.count; i++) {
        recovered &= store_remove_temp(store, &(struct task){.job.uid = uids.items[i]}, error);
        recovered &= let_in_again(store, uids.items[i], error);
    }
    return recovered;
}
