/*
 * Preloaded into a daemon, this makes one of its storage calls fail, block or be its last.
 *
 * $EPOCHD_TEST_FAULT names a file with one line: ID ACTION SKIP CALL PATH. The first SKIP calls
 * named CALL (or any, for "*") on a path that contains PATH go through, and the next is hit:
 * "kill", "hold" until the file is gone, or an errno. "slow" delays that call and all later ones,
 * and "jam" holds them. A hit creates the file NAME.hit.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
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
    return (strcmp(rule->call, "*") == 0 || strcmp(rule->call, call) == 0) &&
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
    bool lasts = strcmp(rule->action, "slow") == 0 || strcmp(rule->action, "jam") == 0;
    bool turn = lasts ? seen >= skip : seen == skip;
    seen++;
    pthread_mutex_unlock(&mutex);
    return turn;
}

static bool should_fail(const char *call, int fd)
{
    const char *control = getenv("EPOCHD_TEST_FAULT");
    int errnum = errno;
    struct rule rule;
    /* libuv writes to a pipe from its signal handler, where stdio could deadlock. */
    struct stat status;
    bool is_pipe = fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode);
    bool hit =
        !is_pipe && read_rule(control, &rule) && matches(&rule, call, fd) && is_its_turn(&rule);
    errno = errnum;
    if (!hit)
        return false;

    char mark[PATH_MAX];
    snprintf(mark, sizeof mark, "%s.hit", control);
    close(open(mark, O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
    if (strcmp(rule.action, "kill") == 0)
        raise(SIGKILL);
    if (strcmp(rule.action, "slow") == 0)
        usleep(50 * 1000);
    bool holds = strcmp(rule.action, "hold") == 0 || strcmp(rule.action, "jam") == 0;
    while (holds && access(control, F_OK) == 0)
        usleep(1000);
    errno = (int)strtol(rule.action, NULL, 10);
    return errno != 0;
}

/* NOLINTBEGIN(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name) */
#define INTERCEPT(type, function, call, parameters, arguments)                                     \
    type function parameters                                                                       \
    {                                                                                              \
        __typeof__(function) *real = dlsym(RTLD_NEXT, #function);                                  \
        return should_fail(call, fd) ? -1 : real arguments;                                        \
    }

/* clang-format off */
INTERCEPT(int, fsync, "sync", (int fd), (fd))
INTERCEPT(int, fdatasync, "sync", (int fd), (fd))
INTERCEPT(ssize_t, write, "write", (int fd, const void *data, size_t size), (fd, data, size))
INTERCEPT(ssize_t, pwrite64, "write", (int fd, const void *data, size_t size, off64_t at),
          (fd, data, size, at))
INTERCEPT(ssize_t, pread, "read", (int fd, void *data, size_t size, off_t at), (fd, data, size, at))
INTERCEPT(int, mkdirat, "mkdir", (int fd, const char *name, mode_t mode), (fd, name, mode))
INTERCEPT(int, unlinkat, "unlink", (int fd, const char *name, int flags), (fd, name, flags))
INTERCEPT(int, renameat, "rename", (int fd, const char *from, int to_fd, const char *to),
          (fd, from, to_fd, to))
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name) */
