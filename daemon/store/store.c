#include <linux/capability.h>
#include <string.h>
#include <sys/syscall.h>

#include "common/rules.h"
#include "common/text.h"
#include "daemon/io/lock.h"
#include "daemon/io/log.h"
#include "daemon/store/shared_snapshots.h"
#include "daemon/store/internal.h"
#include "daemon/io/mounts.h"
#include "daemon/store/usage.h"

#define LOCK_FILE "epochd.lock"

/* Enough to read, move, remove and give away the files of any user. */
static bool can_serve_all_users(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    uint32_t needed = 1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER;
    return syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective & needed) == needed;
}

static bool open_directory(struct store *store, const char *path, struct error *error)
{
    /* A new store would hide the real one, whose jobs would start afresh. */
    if (!store_exists(path) && !mounts_check(path, "the state directory", error))
        return false;
    if (!fs_make_path(path, FS_PASSAGE_DIR) || !(store->path = realpath(path, NULL)))
        return fail_errno(error, "cannot make the state directory %s (see --state-dir)", path);
    if (!rules_check_text(store->path, LIMIT_STATE_DIR_BYTES, "the state directory's path", error))
        return false;
    store->fd = open(store->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    if (store->fd < 0 || fstat(store->fd, &status) < 0)
        return fail_errno(error, "cannot open the state directory %s", path);
    store->inode = status.st_ino;
    store->is_volatile = mounts_is_volatile(store->fd);

    scoped_memory char *lock_path = memory_format("%s/" LOCK_FILE, store->path);
    scoped_memory char *what = memory_format("the state directory %s", store->path);
    store->lock_fd = lock_take(lock_path, what, "--state-dir", error);
    return store->lock_fd >= 0;
}

static bool make_layout(const struct store *store, struct error *error)
{
    scoped_fd users = fs_ensure_dir(store->fd, LAYOUT_USERS, FS_PASSAGE_DIR);
    scoped_fd empty = users < 0 ? -1 : fs_ensure_dir(store->fd, LAYOUT_EMPTY, 0555);
    if (empty < 0 || fsync(store->fd) < 0)
        return fail_errno(error, "cannot set up %s", store->path);
    return true;
}

bool store_open(struct store *store, const char *path, const char *archive_path,
                struct error *error)
{
    *store = (struct store){.fd = -1,
                            .lock_fd = -1,
                            .serves_all_users = can_serve_all_users(),
                            .snapshots = shared_snapshots_new(),
                            .usage = usage_new(),
                            .archive_path = archive_path};
    if (!open_directory(store, path, error) || !store_identify(store, error) ||
        !make_layout(store, error)) {
        store_close(store);
        return false;
    }
    if (!store_recover_users(store, error))
        log_write(LOG_WARNING, "%s", error->text);
    return true;
}

void store_close(struct store *store)
{
    scope_close(&store->fd);
    scope_close(&store->lock_fd);
    shared_snapshots_free(store->snapshots);
    usage_free(store->usage);
    store->snapshots = NULL;
    store->usage = NULL;
    free(store->path);
    store->path = NULL;
}

static const struct {
    store_operation *perform;
    enum lane lane;
} operations[TASK_KIND_COUNT] = {
    [TASK_BIND] = {store_bind, LANE_QUICK},
    [TASK_PREPARE_USER] = {store_prepare_user, LANE_QUICK},
    [TASK_MAP_SLOT] = {store_map_slot, LANE_QUICK},
    [TASK_UNMAP_SLOT] = {store_unmap_slot, LANE_BULK},
    [TASK_TAKE] = {store_take, LANE_QUICK},
    [TASK_WRITE_PART] = {store_write_part, LANE_SAVE},
    [TASK_SHARE_IMAGE] = {store_share_snapshot, LANE_SAVE},
    [TASK_UNSHARE_IMAGES] = {store_unshare_snapshots, LANE_QUICK},
    [TASK_VERIFY_PART] = {store_verify_part, LANE_BULK},
    [TASK_SCRUB_PART] = {store_scrub_part, LANE_SAVE},
    [TASK_FETCH_PART] = {NULL, LANE_NETWORK},
    [TASK_ARCHIVE_UPLOAD] = {store_archive_part, LANE_ARCHIVE},
    [TASK_ARCHIVE_DOWNLOAD] = {store_unarchive_part, LANE_ARCHIVE},
    [TASK_WRITE_INDEX] = {store_write_index, LANE_QUICK},
    [TASK_REMOVE_CHECKPOINT] = {store_remove_checkpoint, LANE_BULK},
    [TASK_REMOVE_TEMP] = {store_remove_temp, LANE_BULK},
    [TASK_REMOVE_WORK] = {store_remove_work, LANE_QUICK},
    [TASK_PURGE_WORK] = {store_purge_work, LANE_BULK},
    [TASK_SCAN_STORE] = {store_scan, LANE_QUICK},
    [TASK_SCAN_JOB] = {store_scan_job, LANE_QUICK},
    [TASK_INVENTORY] = {store_inventory, LANE_BULK},
    [TASK_MEASURE_DISK] = {store_measure_disk, LANE_QUICK},
    /* One at a time, and not behind the copies, which would look like an outage. */
    [TASK_ARCHIVE_PROBE] = {store_probe_archive, LANE_QUICK},
    [TASK_ARCHIVE_CLAIM] = {store_claim_archive, LANE_QUICK},
    [TASK_ARCHIVE_VERIFY] = {store_verify_part, LANE_ARCHIVE},
    [TASK_ARCHIVE_WRITE_INDEX] = {store_write_index, LANE_ARCHIVE},
    [TASK_ARCHIVE_REMOVE] = {store_remove_checkpoint, LANE_ARCHIVE},
    [TASK_ARCHIVE_SCAN_JOB] = {store_scan_job, LANE_ARCHIVE},
    [TASK_ARCHIVE_INVENTORY] = {store_inventory, LANE_ARCHIVE},
};

static bool perform(const struct store *store, struct task *task, struct error *error)
{
    store_operation *operation = operations[task->kind].perform;
    if (task->kind < TASK_ARCHIVE_VERIFY)
        return operation(store, task, error);
    scoped_store archive;
    return store_open_archive(store, task, &archive, error) && operation(&archive, task, error);
}

void store_perform(const struct store *store, struct task *task)
{
    if (perform(store, task, &task->error))
        task->error.code = ERROR_NONE;
}

enum lane store_lane(const struct task *task)
{
    if (task->kind == TASK_MEASURE_DISK && task->disk.scope != WALK_NOTHING)
        return LANE_BULK;
    return operations[task->kind].lane;
}
