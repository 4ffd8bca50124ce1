/*
 * Each user has a directory that only they can enter, and that belongs to the daemon, as does all
 * in it but `work`. So a user can read their checkpoints, and can neither change nor hide them.
 */
#include <endian.h>
#include <inttypes.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/xattr.h>

#include "common/text.h"
#include "daemon/store/internal.h"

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

static struct posix_acl_xattr_entry acl_entry(uint16_t tag, uint16_t rights, uint32_t id)
{
    return (struct posix_acl_xattr_entry){htole16(tag), htole16(rights), htole32(id)};
}

/* On a file system without access lists, the only way to let a user in is to give it to them. */
static bool let_in(int directory, uid_t uid)
{
    uint32_t nobody = (uint32_t)ACL_UNDEFINED_ID;
    const struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[5];
    } acl = {{htole32(POSIX_ACL_XATTR_VERSION)},
             {acl_entry(ACL_USER_OBJ, ACL_READ | ACL_WRITE | ACL_EXECUTE, nobody),
              acl_entry(ACL_USER, ACL_READ | ACL_EXECUTE, uid), acl_entry(ACL_GROUP_OBJ, 0, nobody),
              acl_entry(ACL_MASK, ACL_READ | ACL_EXECUTE, nobody),
              acl_entry(ACL_OTHER, 0, nobody)}};
    if (uid == geteuid())
        return true;
    if (fsetxattr(directory, "system.posix_acl_access", &acl, sizeof acl, 0) == 0)
        return fs_give_to(directory, geteuid());
    return errno == EOPNOTSUPP && fs_give_to(directory, uid) &&
           fchmod(directory, FS_PRIVATE_DIR) == 0;
}

bool store_prepare_user(const struct store *store, struct task *task, struct error *error)
{
    uint32_t uid = task->job.uid;
    bool again = task->kind == TASK_PREPARE_USER && task->prepare.again;
    scoped_fd work = again ? store_open_area(store, uid, LAYOUT_WORK) : -1;
    if (work >= 0)
        return true;
    scoped_fd users = fs_ensure_dir(store->fd, LAYOUT_USERS, FS_PASSAGE_DIR);
    scoped_fd user = fs_ensure_dir(users, layout_user(uid).text, FS_PRIVATE_DIR);
    bool made = make_area(user, LAYOUT_JOBS, FS_PUBLIC_DIR, geteuid()) &&
                (store->is_archive ||
                 (make_area(user, LAYOUT_WORK, FS_PRIVATE_DIR, uid) &&
                  make_area(user, LAYOUT_TEMP, FS_PRIVATE_DIR, geteuid()) && let_in(user, uid)));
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
