/*
 * A daemon that starts by itself has the user's own store, which is empty at first. If the job's
 * checkpoints were elsewhere, it would start afresh in silence. So none is started where they may
 * be: in the system's service, with a daemon that the user starts by hand, or on other nodes.
 *
 * The client only runs `epochd --on-demand`, and reads what that prints until it is ready or has
 * failed. Leaving the worker's session, and the race between ranks, are in daemon/on_demand.c.
 */
#include "client/lib/connection/own_daemon.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "client/lib/environment/daemon_program.h"
#include "client/lib/environment/placement.h"
#include "common/address.h"
#include "common/own_store.h"
#include "common/scope.h"

enum {
    POLL_SLICE_MS = 100,
    /* However short the caller's time-out, a start may have to remove what a crash left. */
    LEAST_WAIT_MS = 10 * 1000,
};

static const char *const signs_of_the_service[] = {
    "/etc/systemd/system/epochd.service",     "/usr/local/lib/systemd/system/epochd.service",
    "/usr/lib/systemd/system/epochd.service", "/lib/systemd/system/epochd.service",
    (SYSTEM_STATE_DIR "/epochd.store"),       SYSTEM_SOCKET,
};

bool own_daemon_would_hide(struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(signs_of_the_service); i++) {
        if (access(signs_of_the_service[i], F_OK) == 0) {
            error_set(error, ERROR_UNAVAILABLE,
                      "this node has the system's daemon (%s), which is not running; have it "
                      "started (`systemctl start epochd`), or use `epochctl run --archive "
                      "DIR_OR_URL --state-dir DIR -- COMMAND`",
                      signs_of_the_service[i]);
            return true;
        }
    }
    char link[PATH_MAX];
    if (!own_store_path(link))
        return false;
    text_append(link, sizeof link, "/" OWN_STORE_BY_HAND);
    scoped_memory char *store = realpath(link, NULL);
    if (!store || !own_store_exists_at(store))
        return false;
    error_set(error, ERROR_UNAVAILABLE,
              "the epochd that you have started with the state directory %s is not running; start "
              "it again, or remove the link %s to have one start by itself",
              store, link);
    return true;
}

bool own_daemon_locate(char socket[PATH_MAX], struct error *error)
{
    if (own_daemon_would_hide(error))
        return false;
    const char *scheduler = placement_scheduler();
    if (scheduler)
        return fail(error, ERROR_UNAVAILABLE,
                    "none starts by itself under %s, since the next launch may get other nodes; "
                    "launch with `epochctl run --archive DIR_OR_URL -- COMMAND`, once on each node",
                    scheduler);
    const char *variable = placement_other_nodes();
    if (variable)
        return fail(error, ERROR_UNAVAILABLE,
                    "none starts by itself for a job that spans nodes, as %s says this one does; "
                    "launch with `epochctl run --archive DIR_OR_URL --nodes N --node-rank I --head "
                    "HOST -- COMMAND`, once on each node",
                    variable);
    if (!own_store_path(socket))
        return fail(error, ERROR_UNAVAILABLE,
                    "none can start, since this user has no home; set HOME");
    text_append(socket, PATH_MAX, "/" OWN_STORE_SOCKET);
    return true;
}

/* Returns an errno. No fork(), which would copy the page tables of a large worker. */
static int spawn(const char *program, const char *socket, int errors, pid_t *pid)
{
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, errors, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    const char *arguments[] = {program, "--on-demand", "--socket", socket, NULL};
    int errnum = posix_spawn(pid, program, &files, &attributes, (char **)arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return errnum;
}

/* A child that another thread has forked may keep the pipe open, so the socket counts too. */
static bool read_until_ready(int pipe, const char *socket, const struct own_daemon_wait *wait,
                             char said[LIMIT_TEXT_BYTES], struct error *error)
{
    int64_t timeout_ms = wait->timeout_ms > LEAST_WAIT_MS ? wait->timeout_ms : LEAST_WAIT_MS;
    for (int64_t waited_ms = 0; waited_ms < timeout_ms; waited_ms += POLL_SLICE_MS) {
        if (poll(&(struct pollfd){.fd = pipe, .events = POLLIN}, 1, POLL_SLICE_MS) > 0) {
            /* Each line is one write, and the last has the cause. */
            ssize_t count = read(pipe, said, LIMIT_TEXT_BYTES - 1);
            if (count <= 0)
                return true;
            said[count - (said[count - 1] == '\n')] = '\0';
        } else if (address_is_listened_on(socket)) {
            return true;
        } else if (wait->interrupted && wait->interrupted(wait->context)) {
            return fail(error, ERROR_INTERRUPTED, "the wait was interrupted");
        }
    }
    return fail(error, ERROR_TIMEOUT, "your own epochd has not started within %g s; check its disk",
                (double)timeout_ms / 1000);
}

static const char *cause_in(const char *said)
{
    const char *cause = strstr(said, "error: ");
    return cause ? cause + strlen("error: ") : *said ? said : "it has ended without a word";
}

bool own_daemon_start(const char *socket, const struct own_daemon_wait *wait, struct error *error)
{
    char program[PATH_MAX];
    if (!daemon_program_find(program, error))
        return fail(error, error->code,
                    "cannot reach epochd, and %s; start it, or set EPOCHD_ADDRESS to its socket",
                    error->text);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot start %s", program);
    scoped_fd errors = ends[0];
    pid_t pid;
    int errnum = spawn(program, socket, ends[1], &pid);
    close(ends[1]);
    if (errnum) {
        error_set_system(error, errnum, "cannot start %s", program);
        return false;
    }
    char said[LIMIT_TEXT_BYTES] = "";
    bool has_answered = read_until_ready(errors, socket, wait, said, error);
    /* It has exited long ago, unless it hangs on its disk. The daemon is its child. */
    if (!has_answered && waitpid(pid, NULL, WNOHANG) == 0)
        kill(pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    return has_answered &&
           (address_is_listened_on(socket) ||
            fail(error, ERROR_UNAVAILABLE, "your own epochd cannot start: %s", cause_in(said)));
}

/* Another user may have made the directory. */
bool own_daemon_link_of_allocation(char link[PATH_MAX])
{
    const char *job = getenv("SLURM_JOB_ID");
    uint64_t number;
    struct stat status;
    text_format(link, PATH_MAX, "/tmp/epochd-%ju", (uintmax_t)geteuid());
    if (!job || !text_to_number(job, UINT64_MAX, &number) || lstat(link, &status) < 0 ||
        !S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
        (status.st_mode & (S_IWGRP | S_IWOTH)))
        return false;
    text_append(link, PATH_MAX, "/slurm-%ju.sock", (uintmax_t)number);
    return true;
}
