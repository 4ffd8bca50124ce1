/*
 * A slot is a sealed memfd: it has no name to leak, does not count against /dev/shm, and cannot be
 * truncated under the daemon. The worker touches its pages first, and so its cgroup pays for them.
 */
#include "daemon/store/slot.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/error.h"
#include "common/mapping.h"
#include "common/scope.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

bool store_map_slot(const struct store *store, struct task *task, struct error *error)
{
    (void)store;
    scoped_fd fd = memfd_create("epochd-slot", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, (off_t)task->slot.bytes) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0)
        return fail_errno(error, "cannot make snapshot memory, so the worker writes files");
    task->slot.memory = mapping_open(fd, task->slot.bytes, PROT_READ, MAP_SHARED);
    if (!task->slot.memory)
        return fail_errno(error, "cannot map snapshot memory, so the worker writes files");
    task->slot.kept_fd = task->slot.keeps_fd ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    task->slot.fd = scope_take_fd(&fd);
    return true;
}

bool store_unmap_slot(const struct store *store, struct task *task, struct error *error)
{
    (void)store;
    scope_close(&task->slot.fd);
    scope_close(&task->slot.kept_fd);
    return munmap(task->slot.memory, task->slot.bytes) == 0 ||
           fail_errno(error, "cannot unmap snapshot memory");
}
