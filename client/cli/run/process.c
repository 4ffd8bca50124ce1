#include "client/cli/run/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include "client/cli/terminal/prompt.h"
#include "common/scope.h"

enum {
    /* Pids that are reused during a walk could make a circle. */
    MOST_ANCESTORS = 256,
};

static const int handled_signals[] = {SIGTERM, SIGUSR1, SIGUSR2, SIGINT, SIGHUP};

/* As we were started. */
static sigset_t original_mask;
static struct rlimit original_files;

int process_take_over(struct error *error)
{
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(handled_signals); i++) {
        int number = handled_signals[i];
        struct sigaction current;
        sigaction(number, NULL, &current);
        /* As under nohup, or in a shell's background. */
        if (current.sa_handler != SIG_IGN || (number != SIGHUP && number != SIGINT))
            sigaddset(&set, number);
    }
    signal(SIGCHLD, SIG_DFL);
    sigaddset(&set, SIGCHLD);
    int fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    sigaddset(&set, SIGPIPE);
    if (fd < 0 || sigprocmask(SIG_BLOCK, &set, &original_mask) < 0 ||
        prctl(PR_SET_CHILD_SUBREAPER, 1) < 0) {
        error_set_system(error, errno, "cannot watch for signals");
        scope_close(&fd);
    }
    /* The head has a connection to each of the others. */
    getrlimit(RLIMIT_NOFILE, &original_files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){original_files.rlim_max, original_files.rlim_max});
    return fd;
}

bool process_is_signalled(void)
{
    sigset_t pending;
    sigpending(&pending);
    for (size_t i = 0; i < COUNT_OF(handled_signals); i++)
        if (sigismember(&pending, handled_signals[i]))
            return true;
    return false;
}

static _Noreturn void execute(char **arguments)
{
    setrlimit(RLIMIT_NOFILE, &original_files);
    sigprocmask(SIG_SETMASK, &original_mask, NULL);
    execvp(arguments[0], arguments);
    struct error error;
    int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
    error_set_system(&error, errno, "cannot run %s", arguments[0]);
    prompt_warn(error.text);
    _exit(status);
}

/*
 * Slurm signals every process of a step, and torchrun, shells and data loaders would die of a
 * warning. SIGTERM cannot be ignored for them, since they end their own children with it.
 */
pid_t process_start_command(char **arguments)
{
    pid_t pid = fork();
    if (pid != 0)
        return pid;
    signal(SIGUSR1, SIG_IGN);
    signal(SIGUSR2, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    execute(arguments);
}

pid_t process_start_shielded(const char **arguments, int input, int output)
{
    pid_t pid = fork();
    if (pid != 0)
        return pid;
    setsid();
    for (size_t i = 0; i < COUNT_OF(handled_signals); i++)
        signal(handled_signals[i], SIG_IGN);
    /* It is not the service that we may be. */
    unsetenv("NOTIFY_SOCKET");
    dup2(input, STDIN_FILENO);
    if (output >= 0) {
        dup2(output, STDOUT_FILENO);
        dup2(output, STDERR_FILENO);
    }
    execute((char **)arguments);
}

struct process {
    pid_t parent; /* 0 if it is gone */
    bool is_zombie, is_daemon;
};

/* The file has "PID (NAME) STATE PARENT", and the name may have any character. */
static struct process read_process(pid_t pid)
{
    char text[256];
    text_format(text, sizeof text, "/proc/%d/stat", pid);
    scoped_fd fd = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof text - 1);
    text[size > 0 ? size : 0] = '\0';
    const char *end = strrchr(text, ')');
    uint64_t parent;
    if (!end || strlen(end) < strlen(") S 1") || !text_read_number(end + strlen(") S "), &parent))
        return (struct process){0};
    return (struct process){(pid_t)parent, end[2] == 'Z', strstr(text, " (epochd) ") != NULL};
}

static bool descends_from_us(pid_t ancestor)
{
    for (int i = 0; i < MOST_ANCESTORS && ancestor && ancestor != getpid(); i++)
        ancestor = read_process(ancestor).parent;
    return ancestor == getpid();
}

size_t process_signal_descendants(int number)
{
    size_t count = 0;
    DIR *processes = opendir("/proc");
    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        uint64_t pid;
        if (!text_to_number(entry->d_name, INT32_MAX, &pid))
            continue;
        struct process process = read_process((pid_t)pid);
        /* One of our own that seems dead may still have threads. It goes when we have reaped it. */
        if (!process.is_daemon && (!process.is_zombie || process.parent == getpid()) &&
            descends_from_us(process.parent))
            count += kill((pid_t)pid, number) == 0;
    }
    if (processes)
        closedir(processes);
    return count;
}
