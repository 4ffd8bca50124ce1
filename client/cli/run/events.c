#include "client/cli/run/events.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/terminal/prompt.h"

enum {
    SLICE_MS = 100,
    MOST_DAEMON_CRASHES = 10,
};

void events_break(struct run *run, const struct error *error)
{
    char cause[LIMIT_TEXT_BYTES + 1];
    if (run->plan.allocation.size > 1)
        text_format(cause, sizeof cause, "on node %s: %s", run->plan.allocation.node, error->text);
    else
        text_copy(cause, sizeof cause, error->text);
    group_tell(&run->group, NEWS_BROKEN | NEWS_END, EXIT_FAILURE, cause);
}

static void daemon_has_exited(struct run *run, int status)
{
    struct error error;
    run->daemon.pid = 0;
    if (run->daemon.lifeline < 0) {
        if (status != 0 && run->daemon_was_ready)
            group_tell(&run->group, NEWS_NOT_ARCHIVED | NEWS_STORES_NEEDED, 0, NULL);
        return;
    }
    if (!run->daemon_was_ready || ++run->daemon_crashes > MOST_DAEMON_CRASHES) {
        error_set(&error, ERROR_UNAVAILABLE, "the daemon %s",
                  run->daemon_was_ready ? "keeps failing" : "could not start");
    } else {
        prompt_say("the daemon on node %s has died, and is started again",
                   run->plan.allocation.node);
        if (private_daemon_start(&run->daemon, &run->plan, &run->terms, &error))
            return;
    }
    events_break(run, &error);
}

static void reap(struct run *run)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == run->command) {
            run->command = 0;
            run->command_status = status;
        } else if (pid == run->daemon.pid) {
            daemon_has_exited(run, status);
        }
    }
}

static void handle_signal(struct run *run, const struct signalfd_siginfo *signal)
{
    switch (signal->ssi_signo) {
    case SIGCHLD:
        break;
    case SIGINT:
        run->interrupts++;
        /* A terminal has sent it to the command as well. */
        if (run->command && signal->ssi_code != SI_KERNEL)
            kill(run->command, SIGINT);
        group_tell(&run->group, NEWS_INTERRUPTED, 0, NULL);
        break;
    case SIGUSR1:
    case SIGUSR2:
        group_tell(&run->group, NEWS_WARNED, 0, NULL);
        break;
    default:
        group_tell(&run->group, NEWS_WARNED | NEWS_TERMINATED, 0, NULL);
    }
}

static void poll_and_handle(struct run *run, int wait_ms)
{
    struct pollfd *watched = run->watched;
    watched[0] = (struct pollfd){.fd = run->signals, .events = POLLIN};
    watched[1] = (struct pollfd){.fd = run->workers.socket, .events = POLLIN};
    bool has_pending = group_watch(&run->group, watched + 2);
    poll(watched, run->group.count + 2, has_pending ? 0 : wait_ms);

    /* In this order, all that came before a child's exit is known once that is. */
    reap(run);
    for (struct signalfd_siginfo signal; read(run->signals, &signal, sizeof signal) > 0;)
        handle_signal(run, &signal);
    workers_update(&run->workers);
    group_read(&run->group, watched + 2);
}

void events_wait(struct run *run)
{
    poll_and_handle(run, SLICE_MS);
}

void events_handle(struct run *run)
{
    poll_and_handle(run, 0);
}

unsigned events_agree(struct run *run)
{
    group_arrive(&run->group);
    while (run->group.is_waiting)
        events_wait(run);
    return run->group.agreed.flags;
}
