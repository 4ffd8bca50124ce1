/*
 * After a signal, the job is asked to stop through its daemon, and the command then has until the
 * end of --grace to exit by itself. It is ended sooner if waiting can save nothing more. That, and
 * a failure on any node, ends it on all nodes: by SIGTERM, and a little later by SIGKILL.
 */
#include "client/cli/run/launch.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "client/cli/run/daemon_calls.h"
#include "client/cli/run/process.h"
#include "client/cli/terminal/prompt.h"
#include "common/clock.h"
#include "common/quantity.h"

enum {
    ASK_AGAIN_MS = 2000,
    KILL_AFTER_MS = 5000,
    /* A process that is stuck in the kernel outlives SIGKILL. */
    GIVE_UP_AFTER_MS = 2 * 60 * 1000,
};

/* The times are 0 until then. */
struct launch {
    struct run *run;
    int64_t began_ms, warned_ms, asked_ms, ending_ms;
};

/*
 * With an id of the user's, each `epochctl run` is a restart of the one before, so its counts must
 * differ from all of theirs.
 */
static void set_variables(const struct run *run, uint32_t restarts)
{
    const char *given = getenv("EPOCHD_RUN_ID");
    bool is_users = given && *given && strcmp(given, run->terms.run_id) != 0;
    char count[32];
    text_format(count, sizeof count, "%" PRId64,
                is_users ? clock_read_ms(CLOCK_REALTIME) : restarts);
    setenv("EPOCHD_RESTART_COUNT", count, true);
    if (!is_users)
        setenv("EPOCHD_RUN_ID", run->terms.run_id, true);

    const struct channel_options *connection = &run->plan.connection;
    const char *address = run->plan.is_private ? run->daemon.socket : connection->address;
    if (address)
        setenv("EPOCHD_ADDRESS", address, true);
    if (connection->address && connection->key_file)
        setenv("EPOCHD_KEY_FILE", connection->key_file, true);
}

static void tell_failure(struct run *run, int status, const char *what)
{
    char cause[LIMIT_TEXT_BYTES];
    text_format(cause, sizeof cause, "%s%s%s", what,
                run->plan.allocation.size > 1 ? ", on node " : "",
                run->plan.allocation.size > 1 ? run->plan.allocation.node : "");
    group_tell(&run->group, NEWS_FAILED | NEWS_END, status, cause);
}

static void tell_exit(struct run *run)
{
    char what[LIMIT_TEXT_BYTES];
    int status = run->command_status;
    if (WIFSIGNALED(status))
        text_format(what, sizeof what, "the command has died of signal %d (%s)", WTERMSIG(status),
                    strsignal(WTERMSIG(status)));
    else
        text_format(what, sizeof what, "the command has exited with status %d",
                    WEXITSTATUS(status));
    tell_failure(run, WIFSIGNALED(status) ? EXIT_BY_SIGNAL + WTERMSIG(status) : WEXITSTATUS(status),
                 what);
}

static bool has_exited_to_stop(const struct run *run)
{
    return run->workers.have_agreed_to_stop ||
           (WIFEXITED(run->command_status) && WEXITSTATUS(run->command_status) == EXIT_STOPPED);
}

/* A shell between us and the workers dies of the signal that has them save. */
static void look_at_command(struct run *run)
{
    bool is_saving = events_have_heard(run, NEWS_WARNED) && run->workers.count > 0;
    bool has_failed_after_end = run->workers.have_finished && run->workers.have_agreed_to_stop;
    if (!run->command && run->command_status != 0 && !is_saving &&
        (!has_exited_to_stop(run) || has_failed_after_end))
        tell_exit(run);
}

static void look_for_stall(const struct launch *launch, int64_t now_ms)
{
    struct run *run = launch->run;
    int64_t limit_ms = (int64_t)run->plan.options->stall_after_ms;
    const struct worker *idle = workers_most_idle(&run->workers);
    bool awaits_first = run->group.is_head && !run->workers.any_has_joined;
    if (!limit_ms || (!idle && !awaits_first) ||
        now_ms - (idle ? idle->progressed_ms : launch->began_ms) < limit_ms)
        return;
    char what[LIMIT_TEXT_BYTES];
    struct quantity_text limit = quantity_format((uint64_t)limit_ms, MEASURE_TIME);
    if (idle) {
        text_format(what, sizeof what, "training has stalled: rank %u has made no call for %s",
                    idle->rank, limit.text);
        daemon_calls_report_stall(run, idle->job, idle->rank, now_ms - idle->progressed_ms);
    } else {
        text_format(what, sizeof what, "no worker has joined within %s", limit.text);
    }
    tell_failure(run, EXIT_FAILURE, what);
}

/* Again and again, since a daemon may be restarting, or the program go on to another stage. */
static void ask_for_stop(struct launch *launch, int64_t now_ms)
{
    struct run *run = launch->run;
    if (launch->asked_ms && now_ms - launch->asked_ms < ASK_AGAIN_MS)
        return;
    /* The workers may change during a call. */
    for (size_t i = 0; i < run->workers.count; i++) {
        const struct worker *worker = &run->workers.items[i];
        if (worker->rank == 0 && !worker->has_left) {
            launch->asked_ms = now_ms;
            daemon_calls_request_stop(run, worker->job);
        }
    }
}

/* Why waiting any longer for a stop would be in vain, or NULL. */
static const char *reason_to_end(const struct launch *launch, int64_t now_ms)
{
    const struct run *run = launch->run;
    const struct workers *workers = &run->workers;
    if (workers->were_relaunched_after_stop)
        return "it has launched the stopped job again";
    if (workers->have_saved)
        return "the job has saved, and does not look at should_stop";
    if (!launch->warned_ms)
        return NULL;
    if (!workers->any_has_joined)
        return "it has not begun to train";
    if (events_have_heard(run, NEWS_TERMINATED) && !workers->have_agreed_to_stop &&
        !workers_most_idle(workers))
        return "it is not training";
    if (now_ms - launch->warned_ms >= (int64_t)run->plan.options->grace_ms)
        return "it has not stopped within --grace";
    return NULL;
}

/* To the workers, our own request looks the same. */
static void tell_of_operators_stop(const struct launch *launch)
{
    if (launch->run->workers.were_told_to_stop && !launch->asked_ms)
        group_tell(&launch->run->group, NEWS_TOLD_TO_STOP, 0, NULL);
}

static void pursue_stop(struct launch *launch, int64_t now_ms)
{
    struct run *run = launch->run;
    bool is_warned = events_have_heard(run, NEWS_WARNED);
    tell_of_operators_stop(launch);
    if (!launch->warned_ms && !run->workers.have_agreed_to_stop)
        run->workers.have_saved = false;
    if (is_warned && !launch->warned_ms) {
        launch->warned_ms = now_ms;
        if (run->group.is_head)
            prompt_warn("a signal has come: the job is to save and stop");
    }
    const char *reason = reason_to_end(launch, now_ms);
    if (reason) {
        prompt_say("ending the command, since %s", reason);
        group_tell(&run->group, NEWS_END, 0, NULL);
    } else if (is_warned || events_have_heard(run, NEWS_TOLD_TO_STOP)) {
        ask_for_stop(launch, now_ms);
    }
}

/* Returns whether anything is left to wait for. */
static bool end_command(struct launch *launch, int64_t now_ms)
{
    int number = 0;
    if (!launch->ending_ms) {
        launch->ending_ms = now_ms;
        number = SIGTERM;
    } else if (now_ms - launch->ending_ms >= KILL_AFTER_MS) {
        number = SIGKILL;
    }
    return (process_signal_descendants(number) > 0 || launch->run->command) &&
           now_ms - launch->ending_ms < GIVE_UP_AFTER_MS;
}

/* Returns whether the launch goes on. */
static bool advance(struct launch *launch)
{
    struct run *run = launch->run;
    int64_t now_ms = clock_steady_ms();
    if (!events_have_heard(run, NEWS_END))
        look_at_command(run);
    bool is_running = run->command || run->workers.count > 0;
    if (!events_have_heard(run, NEWS_END) && is_running)
        look_for_stall(launch, now_ms);
    if (!events_have_heard(run, NEWS_END) && is_running)
        pursue_stop(launch, now_ms);
    return events_have_heard(run, NEWS_END) ? end_command(launch, now_ms) : is_running;
}

/* The SIGTERM with which a failure ends the other ranks can look like a stop to them. */
static bool has_stopped(const struct launch *launch, bool had_agreed)
{
    const struct run *run = launch->run;
    if (run->workers.have_finished && run->command_status == 0)
        return false;
    if (events_have_heard(run, NEWS_FAILED | NEWS_BROKEN))
        return had_agreed && !run->workers.have_finished;
    return has_exited_to_stop(run) || launch->ending_ms;
}

void launch_run(struct run *run, uint32_t restarts)
{
    struct launch launch = {run, clock_steady_ms()};
    workers_reset(&run->workers);
    set_variables(run, restarts);
    run->command_status = 0;
    pid_t pid = process_start_command(run->plan.options->command);
    if (pid < 0) {
        struct error error;
        error_set_system(&error, errno, "cannot fork");
        events_break(run, &error);
        return;
    }
    run->command = pid;
    bool had_agreed = false;
    do {
        events_wait(run);
        had_agreed |= run->workers.have_agreed_to_stop && !events_have_heard(run, NEWS_END);
    } while (advance(&launch));
    tell_of_operators_stop(&launch);
    if (has_stopped(&launch, had_agreed))
        group_tell(&run->group, NEWS_STOPPED, 0, NULL);
}
