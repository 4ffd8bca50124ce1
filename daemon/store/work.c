#include "daemon/store/work.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/io/fs.h"
#include "daemon/model/layout.h"
#include "daemon/model/task.h"
#include "daemon/store/directories.h"
#include "daemon/store/store.h"
#include "proto/limits.h"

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

/* In one step, so that a hand-over finds either all of the directory or the stub. */
static bool replace_with_stub(struct task *task, int work, int temp, const char *name)
{
    static const char evicted[] = "evicted";
    struct stat status;
    if (fstatat(work, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || store_is_stub(&status))
        return true;
    scoped_fd stub = fs_remove_tree(temp, evicted) ? fs_create_file(temp, evicted, 0) : -1;
    return stub >= 0 &&
           (renameat2(temp, evicted, work, name, RENAME_EXCHANGE) == 0 || errno == ENOENT) &&
           fs_remove_tree_stepwise(temp, evicted, &task->progress);
}

bool store_purge_work(const struct store *store, struct task *task, struct error *error)
{
    scoped_fd work = store_open_area(store, task->job.uid, LAYOUT_WORK);
    scoped_fd temp = store_open_area(store, task->job.uid, LAYOUT_TEMP);
    scoped_names names = {0};
    bool evicted = fs_list(work, LIMIT_PART_ENTRIES, &names);
    for (size_t i = 0; i < names.count; i++)
        evicted &= replace_with_stub(task, work, temp, names.items[i]);
    return evicted ||
           fail_errno(error, "cannot remove all that uid %" PRIu32 " is writing", task->job.uid);
}
