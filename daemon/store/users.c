/*
 * Each user has a directory that only they can enter. Within it they write in `work`; `temp` and
 * `jobs` belong to the daemon.
 */
#include <inttypes.h>
#include <string.h>

#include "daemon/store/internal.h"
#include "proto/text.h"

uid_t store_owner(const struct store *store, uint32_t uid)
{
    return store->is_archive ? geteuid() : uid;
}

int store_open_area(const struct store *store, uint32_t uid, const char *area)
{
    scoped_fd users = fs_open_dir(store->fd, LAYOUT_USERS);
    scoped_fd user = fs_open_dir(users, layout_user(uid).text);
    return fs_open_dir(user, area);
}

static bool make_area(int user, const char *area, mode_t mode, uid_t owner)
{
    scoped_fd fd = fs_ensure_dir(user, area, mode);
    return fd >= 0 && fs_give_to(fd, owner);
}

bool store_admit_user(const struct store *store, struct task *task, struct error *error)
{
    uint32_t uid = task->job.uid;
    uid_t owner = store_owner(store, uid);
    scoped_fd users = fs_ensure_dir(store->fd, LAYOUT_USERS, FS_PASSAGE_DIR);
    scoped_fd user = fs_ensure_dir(users, layout_user(uid).text, FS_PRIVATE_DIR);
    bool made = user >= 0 && fs_give_to(user, owner) &&
                (store->is_archive || (make_area(user, LAYOUT_WORK, FS_PRIVATE_DIR, owner) &&
                                       make_area(user, LAYOUT_TEMP, FS_PRIVATE_DIR, geteuid()))) &&
                make_area(user, LAYOUT_JOBS, FS_PUBLIC_DIR, geteuid());
    if (!made || fsync(user) < 0 || fsync(users) < 0 || fsync(store->fd) < 0)
        return fail_errno(error, "cannot make the directories of uid %" PRIu32 " in %s", uid,
                          store->path);
    return true;
}

bool store_list_users(const struct store *store, const char *top, struct numbers *uids,
                      struct error *error)
{
    scoped_fd users = fs_open_dir(store->fd, top);
    scoped_names names = {0};
    if (!fs_list(users, SIZE_MAX, &names))
        return errno == ENOENT || fail_errno(error, "cannot list %s/%s", store->path, top);
    for (size_t i = 0; i < names.count; i++) {
        uint64_t uid;
        if (text_to_number(names.items[i], UINT32_MAX, &uid))
            numbers_add(uids, (uint32_t)uid);
    }
    return true;
}

static bool remove_from_area(const struct store *store, struct task *task, const char *area,
                             struct error *error)
{
    uint32_t uid = task->job.uid;
    const char *prefix = task->prefix.text;
    scoped_fd fd = store_open_area(store, uid, area);
    scoped_names names = {0};
    if (!fs_list(fd, SIZE_MAX, &names))
        return errno == ENOENT ||
               fail_errno(error, "cannot list the %s directory of uid %" PRIu32, area, uid);
    bool removed = true;
    for (size_t i = 0; i < names.count; i++)
        if (strncmp(names.items[i], prefix, strlen(prefix)) == 0 &&
            !fs_remove_tree_stepwise(fd, names.items[i], &task->progress))
            removed =
                fail_errno(error, "cannot remove %s/%s of uid %" PRIu32, area, names.items[i], uid);
    return removed;
}

bool store_remove_work(const struct store *store, struct task *task, struct error *error)
{
    return remove_from_area(store, task, LAYOUT_WORK, error);
}

bool store_remove_temp(const struct store *store, struct task *task, struct error *error)
{
    bool work_removed = remove_from_area(store, task, LAYOUT_WORK, error);
    return remove_from_area(store, task, LAYOUT_TEMP, error) && work_removed;
}

bool store_remove_litter(const struct store *store, struct error *error)
{
    SCOPED(numbers_clear) struct numbers uids = {0};
    bool removed = store_list_users(store, LAYOUT_USERS, &uids, error);
    for (size_t i = 0; i < uids.count; i++)
        removed &= store_remove_temp(store, &(struct task){.job.uid = uids.items[i]}, error);
    return removed;
}
