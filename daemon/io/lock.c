#include "daemon/io/lock.h"

#include <fcntl.h>

#include "common/scope.h"

int lock_take(const char *path, const char *what, const char *flag, struct error *error)
{
    scoped_fd fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    struct flock lock = {.l_type = F_WRLCK};
    if (fd >= 0 && fcntl(fd, F_SETLK, &lock) == 0)
        return scope_take_fd(&fd);

    if (fd >= 0 && (errno == EAGAIN || errno == EACCES) && fcntl(fd, F_GETLK, &lock) == 0)
        error_set(error, ERROR_BUSY,
                  "another epochd, pid %d, is already using %s; stop it, or choose another %s",
                  lock.l_pid, what, flag);
    else
        error_set_system(error, errno, "cannot lock %s (see %s)", what, flag);
    return -1;
}
