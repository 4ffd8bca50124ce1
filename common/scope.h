/* Variables that release what they own when they go out of scope. */
#pragma once

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define SCOPED(release) __attribute__((cleanup(release)))
#define scoped_fd SCOPED(scope_close) int
#define scoped_memory SCOPED(scope_free)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
/* For qsort() and bsearch(). */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* Keeps errno, which the caller is often about to report. */
static inline void scope_close(int *fd)
{
    int errnum = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = errnum;
}

static inline void scope_free(void *variable)
{
    free(*(void **)variable);
}

/* Moves a descriptor out of its scope. */
static inline int scope_take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}
