#include "daemon/store/space.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/io/fs.h"
#include "daemon/model/disk_limits.h"
#include "daemon/model/layout.h"
#include "daemon/model/task.h"
#include "daemon/store/directories.h"
#include "daemon/store/store.h"
#include "daemon/store/usage.h"
#include "proto/limits.h"

bool store_measure_space(const struct store *store, struct disk_space *space, struct error *error)
{
    struct statvfs disk;
    if (fstatvfs(store->fd, &disk) < 0)
        return fail_errno(error, "cannot measure %s", store->path);
    *space = (struct disk_space){(uint64_t)disk.f_bavail * disk.f_frsize,
                                 (uint64_t)disk.f_blocks * disk.f_frsize};
    return true;
}

bool store_check_reserve(const struct store *store, const struct task *task, uint64_t bytes,
                         struct error *error)
{
    struct disk_space space;
    return !disk_limits_have_reserve(&task->limits) ||
           (store_measure_space(store, &space, error) &&
            disk_limits_check_reserve(&task->limits, space, bytes, error));
}

struct tally {
    const struct task *task;
    uint64_t bytes;
    size_t entries;
};

/* So that no user can hold up the measuring of the others. No save could hold such a tree. */
static bool is_excessive(const struct tally *tally)
{
    return tally->entries > LIMIT_UNSAVED_ENTRIES;
}

/* Whatever cannot be read is skipped: its owner is changing it. */
static void measure_tree(struct tally *tally, int directory, unsigned depth)
{
    scoped_names names = {0};
    fs_list(directory, LIMIT_UNSAVED_ENTRIES + 1, &names);
    tally->entries +=
        depth > LIMIT_PART_DEPTH && names.count ? LIMIT_UNSAVED_ENTRIES + 1 : names.count;
    for (size_t i = 0; i < names.count && !is_excessive(tally) && !tally->task->cancelled; i++) {
        struct stat status;
        if (fstatat(directory, names.items[i], &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            (depth == 0 && store_is_stub(&status)))
            continue;
        tally->bytes += usage_of_file((uint64_t)status.st_blocks * S_BLKSIZE);
        if (S_ISDIR(status.st_mode)) {
            scoped_fd inner = fs_open_dir(directory, names.items[i]);
            measure_tree(tally, inner, depth + 1);
        }
    }
}

static uint64_t measure_area(const struct store *store, const struct task *task, uint32_t uid,
                             const char *name)
{
    scoped_fd area = store_open_area(store, uid, name);
    struct tally tally = {.task = task};
    measure_tree(&tally, area, 0);
    return tally.bytes + (is_excessive(&tally) ? task->limits.quota_bytes + 1 : 0);
}

bool store_measure_disk(const struct store *store, struct task *task, struct error *error)
{
    struct disk_use *use = &task->disk;
    SCOPED(numbers_clear) struct numbers uids = {0};
    if (use->scope == WALK_ONE_USER)
        numbers_add(&uids, task->job.uid);
    if (use->scope == WALK_ALL_USERS && !store_list_users(store, LAYOUT_USERS, &uids, error))
        return false;
    for (size_t i = 0; i < uids.count; i++) {
        uint32_t uid = uids.items[i];
        array_append(use->unsaved, use->unsaved_count,
                     ((struct unsaved_use){uid, measure_area(store, task, uid, LAYOUT_WORK),
                                           measure_area(store, task, uid, LAYOUT_TEMP)}));
    }
    usage_list(store, use);
    return store_measure_space(store, &use->space, error);
}
