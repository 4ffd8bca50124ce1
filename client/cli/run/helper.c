#include "client/cli/run/helper.h"

#include <assert.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "client/cli/run/process.h"
#include "client/lib/environment/daemon_program.h"
#include "common/io.h"
#include "common/scope.h"

enum {
    POLL_SLICE_MS = 100
};

void daemon_arguments_add(struct daemon_arguments *arguments, const char *flag, const char *value)
{
    if (!value || !*value)
        return;
    assert(arguments->count + 2 < DAEMON_MOST_ARGUMENTS);
    arguments->words[arguments->count++] = flag;
    arguments->words[arguments->count++] = value;
}

static bool read_output(struct helper_call *call, int fd)
{
    size_t size = 0;
    for (ssize_t count = 1; count > 0;) {
        if (!call->outlasts_signals && process_is_signalled())
            return false;
        if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, POLL_SLICE_MS) <= 0)
            continue;
        count = read(fd, call->output + size, sizeof call->output - 1 - size);
        size += count > 0 ? (size_t)count : 0;
    }
    call->output[size - (size && call->output[size - 1] == '\n')] = '\0';
    return true;
}

static bool fail_as_it_says(const struct helper_call *call, struct error *error)
{
    const char *cause = strstr(call->output, "epochd: ");
    return fail(error, ERROR_UNAVAILABLE, "%s",
                cause           ? cause + strlen("epochd: ")
                : *call->output ? call->output
                                : "epochd has died");
}

bool helper_call(struct helper_call *call, struct error *error)
{
    char program[PATH_MAX];
    if (!daemon_program_find(program, error))
        return false;
    struct daemon_arguments arguments = {{program}, 1};
    daemon_arguments_add(&arguments, "--for-run", call->action);
    daemon_arguments_add(&arguments, "--with-note", call->note);
    daemon_arguments_add(&arguments, "--archive", call->archive);
    daemon_arguments_add(&arguments, "--state-dir", call->state_dir);
    daemon_arguments_add(&arguments, "--config", call->config);

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot start %s", program);
    scoped_fd ours = ends[0];
    scoped_fd theirs = ends[1];
    /* The input is far smaller than the socket's buffer. */
    if (call->input)
        io_write_all(ours, call->input, strlen(call->input));
    shutdown(ours, SHUT_WR);
    pid_t pid = process_start_shielded(arguments.words, theirs, theirs);
    if (pid < 0)
        return fail_errno(error, "cannot start %s", program);
    scope_close(&theirs);

    bool has_ended = read_output(call, ours);
    if (!has_ended)
        kill(pid, SIGKILL);
    int status = 0;
    waitpid(pid, &status, 0);
    if (!has_ended)
        return fail(error, ERROR_INTERRUPTED, "a signal came before the launch");
    return status == 0 || fail_as_it_says(call, error);
}
