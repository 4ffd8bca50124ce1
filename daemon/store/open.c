#include "daemon/store/open.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <syslog.h>
#include <unistd.h>

#include "common/error.h"
#include "common/own_store.h"
#include "common/rules.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/io/fs.h"
#include "daemon/io/lock.h"
#include "daemon/io/log.h"
#include "daemon/io/mounts.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/store/identity.h"
#include "daemon/store/shared_parts.h"
#include "daemon/store/store.h"
#include "daemon/store/usage.h"
#include "daemon/store/users.h"
#include "proto/limits.h"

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
    if (!own_store_exists_at(path) && !mounts_check(path, "the state directory", error))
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

    scoped_memory char *lock_path = memory_format("%s/" STORE_LOCK_FILE, store->path);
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

bool store_open(struct store *store, const char *path, struct error *error)
{
    *store = (struct store){.fd = -1,
                            .lock_fd = -1,
                            .serves_all_users = can_serve_all_users(),
                            .shared_parts = shared_parts_new(),
                            .usage = usage_new()};
    if (!open_directory(store, path, error) || !store_identify(store, error) ||
        !make_layout(store, error)) {
        store_close(store);
        return false;
    }
    if (store->had_bad_identity)
        log_write(LOG_WARNING, "%s/epochd.store was damaged or missing, and is written again",
                  store->path);
    if (!store_recover_users(store, error))
        log_write(LOG_WARNING, "%s", error->text);
    return true;
}

void store_close(struct store *store)
{
    scope_close(&store->fd);
    scope_close(&store->lock_fd);
    shared_parts_free(store->shared_parts);
    usage_free(store->usage);
    store->shared_parts = NULL;
    store->usage = NULL;
    message_free(store->known_nodes);
    store->known_nodes = NULL;
    free(store->path);
    store->path = NULL;
}
