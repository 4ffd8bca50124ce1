/*
 * Preloaded into a daemon, this makes one of its storage calls fail, block or be its last.
 *
 * $EPOCHD_TEST_FAULT names a file with one line: ID ACTION SKIP CALL PATH. The first SKIP calls
 * named CALL on a path that contains PATH go through, and the next is hit: "kill", "hold" until the
 * file is gone, "short" for half a write, or an errno. With a "+" after it, all later ones are hit
 * too. "slow" delays that call and all later ones, and "jam" holds them. Each hit adds a line to
 * the file NAME.hit, with the inode and its time of last change; "note+" does only that. For CALL,
 * "any" stands for all, and "*" for all but "open" and "change".
 *
 * While the file NAME.ahead exists, the wall clock is 400 days ahead.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

struct rule {
    char id[32], action[16], skip[16], call[16], path[256];
};

static bool read_rule(const char *control, struct rule *rule)
{
    FILE *file = control ? fopen(control, "re") : NULL;
    if (!file)
        return false;
    int count = fscanf(file, "%31s %15s %15s %15s %255s", rule->id, rule->action, rule->skip,
                       rule->call, rule->path);
    fclose(file);
    return count == 5;
}

static bool matches(const struct rule *rule, const char *call, int fd)
{
    char link[64];
    char path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    bool is_minor = strcmp(call, "open") == 0 || strcmp(call, "change") == 0;
    bool is_named = strcmp(rule->call, call) == 0 || strcmp(rule->call, "any") == 0 ||
                    (strcmp(rule->call, "*") == 0 && !is_minor);
    return is_named && (strcmp(call, "write") == 0 || !strstr(rule->action, "short")) &&
           readlink(link, path, sizeof path - 1) > 0 && strstr(path, rule->path);
}

static bool is_its_turn(const struct rule *rule)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static struct rule counted;
    static long seen;
    pthread_mutex_lock(&mutex);
    if (strcmp(counted.id, rule->id) != 0)
        seen = 0;
    counted = *rule;
    long skip = strtol(rule->skip, NULL, 10);
    bool lasts = strcmp(rule->action, "slow") == 0 || strcmp(rule->action, "jam") == 0 ||
                 strchr(rule->action, '+');
    bool turn = lasts ? seen >= skip : seen == skip;
    seen++;
    pthread_mutex_unlock(&mutex);
    return turn;
}

enum verdict {
    PASS,
    FAIL,
    HALVE,
};

static enum verdict judge(const char *call, int fd)
{
    const char *control = getenv("EPOCHD_TEST_FAULT");
    int errnum = errno;
    struct rule rule;
    /* libuv writes to a pipe from its signal handler, where stdio could deadlock. */
    struct stat status = {0};
    bool is_pipe = fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode);
    bool hit =
        !is_pipe && read_rule(control, &rule) && matches(&rule, call, fd) && is_its_turn(&rule);
    errno = errnum;
    if (!hit)
        return PASS;

    char mark[PATH_MAX];
    snprintf(mark, sizeof mark, "%s.hit", control);
    int hits = open(mark, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    dprintf(hits, "%lu %ld%09ld\n", status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    close(hits);
    if (strcmp(rule.action, "kill") == 0)
        raise(SIGKILL);
    if (strcmp(rule.action, "slow") == 0)
        usleep(50 * 1000);
    bool holds = strcmp(rule.action, "hold") == 0 || strcmp(rule.action, "jam") == 0;
    while (holds && access(control, F_OK) == 0)
        usleep(1000);
    errno = (int)strtol(rule.action, NULL, 10);
    if (strstr(rule.action, "short"))
        return HALVE;
    return errno ? FAIL : PASS;
}

/* With O_DIRECT, the kernel stops at the end of a block. */
static size_t halve(int fd, size_t size)
{
    size_t grain = fcntl(fd, F_GETFL) & O_DIRECT ? 4096 : 1;
    return (size / grain + 1) / 2 * grain;
}

/* NOLINTBEGIN(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name) */
#define INTERCEPT(type, function, call, parameters, arguments)                                     \
    type function parameters                                                                       \
    {                                                                                              \
        __typeof__(function) *real = dlsym(RTLD_NEXT, #function);                                  \
        return judge(call, fd) == FAIL ? -1 : real arguments;                                      \
    }

#define INTERCEPT_WRITE(function, parameters, arguments)                                           \
    ssize_t function parameters                                                                    \
    {                                                                                              \
        __typeof__(function) *real = dlsym(RTLD_NEXT, #function);                                  \
        enum verdict verdict = judge("write", fd);                                                 \
        size = verdict == HALVE ? halve(fd, size) : size;                                          \
        return verdict == FAIL ? -1 : real arguments;                                              \
    }

int openat(int fd, const char *name, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    __typeof__(openat) *real = dlsym(RTLD_NEXT, "openat");
    return judge("open", fd) == FAIL ? -1 : real(fd, name, flags, mode);
}

/* clang-format off */
INTERCEPT(int, fsync, "sync", (int fd), (fd))
INTERCEPT(int, fdatasync, "sync", (int fd), (fd))
INTERCEPT_WRITE(write, (int fd, const void *data, size_t size), (fd, data, size))
INTERCEPT_WRITE(pwrite, (int fd, const void *data, size_t size, off_t at), (fd, data, size, at))
INTERCEPT_WRITE(pwrite64, (int fd, const void *data, size_t size, off64_t at),
                (fd, data, size, at))
INTERCEPT(int, sync_file_range, "change", (int fd, off64_t at, off64_t size, unsigned flags),
          (fd, at, size, flags))
INTERCEPT(int, fallocate, "change", (int fd, int mode, off_t at, off_t size), (fd, mode, at, size))
INTERCEPT(int, ftruncate, "change", (int fd, off_t size), (fd, size))
INTERCEPT(int, fchmod, "change", (int fd, mode_t mode), (fd, mode))
INTERCEPT(ssize_t, pread64, "read", (int fd, void *data, size_t size, off64_t at),
          (fd, data, size, at))
INTERCEPT(ssize_t, pread, "read", (int fd, void *data, size_t size, off_t at), (fd, data, size, at))
INTERCEPT(int, mkdirat, "mkdir", (int fd, const char *name, mode_t mode), (fd, name, mode))
INTERCEPT(int, unlinkat, "unlink", (int fd, const char *name, int flags), (fd, name, flags))
INTERCEPT(int, renameat, "rename", (int fd, const char *from, int to_fd, const char *to),
          (fd, from, to_fd, to))
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name) */

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    int result = (int)syscall(SYS_clock_gettime, clock_id, tp);
    const char *control = clock_id == CLOCK_REALTIME ? getenv("EPOCHD_TEST_FAULT") : NULL;
    if (result != 0 || !control)
        return result;
    int errnum = errno;
    char ahead[PATH_MAX];
    snprintf(ahead, sizeof ahead, "%s.ahead", control);
    if (access(ahead, F_OK) == 0)
        tp->tv_sec += 400L * 24 * 60 * 60;
    errno = errnum;
    return 0;
}

time_t time(time_t *timer)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (timer)
        *timer = now.tv_sec;
    return now.tv_sec;
}
