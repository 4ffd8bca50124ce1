/*
 * `epochctl run`, which each node of a job runs once. All of them go through these steps together:
 *
 * 1. Choose the daemon (plan.c). For a private one, make or take over its directory.
 * 2. Meet the other nodes (meeting.c).
 * 3. Start the private daemons, and wait until they have taken the archive over.
 * 4. Launch the command (launch.c). If it fails on any node, all launch it again.
 * 5. Wait until all that was handed over is committed and archived. Unless all has gone well, the
 *    jobs that have finished do not count as ended.
 * 6. Stop the daemons, the head's last since it has the catalog, and remove their stores.
 *
 * What can fail:
 * - Anything before step 4, on any node: all exit with that cause, and nothing is launched.
 * - A private daemon crashes: it is started again, and the workers go on.
 * - A node or its `epochctl run` is lost: the others end the command, archive what they can, and
 *   fail. A daemon whose `epochctl run` is killed archives and stops by itself.
 * - The archive is out of reach in step 5: the stores are kept, for a next run on these nodes.
 */
#include "client/cli/run/run.h"

#include <signal.h>

#include "client/cli/run/daemon_calls.h"
#include "client/cli/run/launch.h"
#include "client/cli/run/process.h"
#include "client/cli/terminal/prompt.h"
#include "client/lib/base/api.h"
#include "common/clock.h"
#include "common/scope.h"

enum {
    /* So that a command which fails at once does not use up its restarts within a passing fault. */
    FIRST_PAUSE_MS = 100,
    LONGEST_PAUSE_MS = 10 * 1000,
    /* A launch that has lasted this long has got somewhere. */
    GOOD_LAUNCH_MS = 60 * 1000,

    EXIT_INTERRUPTED = EXIT_BY_SIGNAL + SIGINT,
    NO_LAUNCH = NEWS_BROKEN | NEWS_WARNED | NEWS_INTERRUPTED,
};

static bool meet(struct run *run, struct error *error)
{
    struct error problem = {0};
    if ((run->signals = process_take_over(error)) < 0 || !workers_open(&run->workers, error) ||
        !allocation_read(&run->plan.allocation, run->plan.options, error))
        return false;
    if (plan_choose_daemon(&run->plan, &problem) &&
        (!run->plan.is_private || private_daemon_prepare(&run->daemon, &run->plan, &problem)))
        problem.code = ERROR_NONE;
    if (!meeting_hold(&run->plan, &problem, &run->group, &run->terms, error))
        return false;
    run->watched = calloc(run->group.count + 2, sizeof *run->watched);
    return run->watched || fail_memory(error);
}

static bool start_daemons(struct run *run)
{
    struct error error;
    if (run->daemon.lock >= 0 &&
        !private_daemon_start(&run->daemon, &run->plan, &run->terms, &error))
        events_break(run, &error);
    if (run->group.is_head)
        daemon_calls_await_ready(run);
    if (!(events_agree(run) & NO_LAUNCH) && !run->group.is_head)
        daemon_calls_await_ready(run);
    if (events_agree(run) & NO_LAUNCH)
        return false;
    if (run->group.is_head && run->plan.is_private && !*run->daemon.link)
        prompt_say("to inspect this run: epochctl --address %s jobs", run->daemon.socket);
    return true;
}

static bool may_restart(const struct news *news)
{
    return (news->flags & (NEWS_FAILED | NEWS_STOPPED | NEWS_TOLD_TO_STOP | NO_LAUNCH)) ==
               NEWS_FAILED &&
           news->status != EXIT_NOT_EXECUTABLE && news->status != EXIT_NOT_FOUND;
}

/* The head decides, in case the nodes were given different numbers. */
static void launch_and_restart(struct run *run)
{
    struct group *group = &run->group;
    uint32_t most = run->plan.options->restarts;
    int64_t pause_ms = 0;
    for (uint32_t restarts = 0;; restarts++) {
        int64_t began_ms = clock_steady_ms();
        launch_run(run, restarts);
        if (group->is_head && restarts == most)
            group_tell(group, NEWS_LAST_LAUNCH, 0, NULL);
        if ((events_agree(run) & NEWS_LAST_LAUNCH) || !may_restart(&group->agreed))
            return;

        if (group->is_head)
            prompt_say("%s; restart %u of %u", group->agreed.cause, restarts + 1, most);
        int64_t ended_ms = clock_steady_ms();
        pause_ms = ended_ms - began_ms >= GOOD_LAUNCH_MS ? 0 : pause_ms;
        while (group->is_head && clock_steady_ms() - ended_ms < pause_ms &&
               !events_have_heard(run, NO_LAUNCH))
            events_wait(run);
        pause_ms =
            pause_ms * 2 < LONGEST_PAUSE_MS ? pause_ms * 2 + FIRST_PAUSE_MS : LONGEST_PAUSE_MS;
        if (events_agree(run) & NO_LAUNCH)
            return;
        group_forget_failure(group);
    }
}

static void stop_daemon(struct run *run)
{
    private_daemon_stop(&run->daemon);
    /* It would wait for the archive once more. */
    if (run->daemon.pid && events_have_heard(run, NEWS_NOT_ARCHIVED))
        kill(run->daemon.pid, SIGKILL);
    while (run->daemon.pid)
        events_wait(run);
}

static int status_of(const struct news *news, bool has_launched)
{
    bool is_cut_short = !has_launched || (news->flags & (NEWS_FAILED | NEWS_STOPPED | NEWS_BROKEN));
    if (!is_cut_short)
        return EXIT_OK;
    if (news->flags & NEWS_INTERRUPTED)
        return EXIT_INTERRUPTED;
    if (news->flags & NEWS_TOLD_TO_STOP)
        return EXIT_STOPPED_BY_OPERATOR;
    if (news->flags & (NEWS_STOPPED | NEWS_WARNED))
        return EXIT_STOPPED;
    bool is_ours = news->status >= EXIT_NOT_ARCHIVED && news->status <= EXIT_STOPPED_BY_OPERATOR;
    return news->status && !is_ours ? news->status : EXIT_FAILURE;
}

static void archive(struct run *run, bool has_succeeded)
{
    if (!has_succeeded)
        daemon_calls_take_back_exits(run);
    daemon_calls_await_commits(run);
    events_agree(run);
    daemon_calls_await_archive(run);
    if ((events_agree(run) & NEWS_NOT_ARCHIVED) && has_succeeded)
        daemon_calls_take_back_exits(run);
}

static void stop_daemons(struct run *run)
{
    private_daemon_expect_stop(&run->daemon);
    events_agree(run);
    if (!run->group.is_head)
        stop_daemon(run);
    events_agree(run);
    stop_daemon(run);
    events_agree(run);
}

static int report_end(const struct run *run, const struct news *outcome, bool has_launched)
{
    int status = status_of(outcome, has_launched);
    bool speaks = run->group.is_head || run->group.members->is_lost;
    bool has_stopped = status == EXIT_STOPPED || status == EXIT_STOPPED_BY_OPERATOR;
    if (speaks && *outcome->cause && status != EXIT_INTERRUPTED)
        prompt_say("%s", outcome->cause);
    if (has_launched && (run->group.agreed.flags & NEWS_NOT_ARCHIVED)) {
        if (run->daemon.lock >= 0)
            prompt_say("the checkpoints stay in %s on node %s; once the archive is back, run the "
                       "same command there",
                       run->daemon.store, run->plan.allocation.node);
        return outcome->flags & NEWS_BROKEN ? status : EXIT_NOT_ARCHIVED;
    }
    if (speaks && has_stopped)
        prompt_warn("the job has stopped; the same command resumes it");
    return status;
}

static int run_together(struct run *run)
{
    bool has_launched = start_daemons(run);
    if (has_launched)
        launch_and_restart(run);
    struct news outcome = run->group.agreed;
    if (has_launched)
        archive(run, status_of(&outcome, has_launched) == EXIT_OK);
    stop_daemons(run);
    int status = report_end(run, &outcome, has_launched);
    bool is_needed = run->plan.options->state_dir || (run->group.agreed.flags & NEWS_STORES_NEEDED);
    private_daemon_clean_up(&run->daemon, &run->plan,
                            has_launched ? is_needed : run->daemon.had_store);
    /* A scheduler may kill the rest once one has exited. */
    events_agree(run);
    return status;
}

static int fail_early(struct run *run, const struct error *error)
{
    prompt_warn(error->text);
    private_daemon_clean_up(&run->daemon, &run->plan, run->daemon.had_store);
    if (error->code != ERROR_INTERRUPTED)
        return EXIT_FAILURE;
    sigset_t pending;
    sigpending(&pending);
    return sigismember(&pending, SIGINT) ? EXIT_INTERRUPTED : EXIT_STOPPED;
}

int run_supervise(const struct invocation *invocation)
{
    struct run run = {.plan = {.options = &invocation->run,
                               .connection = invocation->connection,
                               .given_timeout_ms = invocation->wait_ms},
                      .terms.port_holder = -1,
                      .workers.socket = -1,
                      .daemon = PRIVATE_DAEMON_INIT};
    struct error error;
    int status = meet(&run, &error) ? run_together(&run) : fail_early(&run, &error);
    group_close(&run.group);
    workers_close(&run.workers);
    scope_close(&run.terms.port_holder);
    scope_close(&run.signals);
    free(run.watched);
    return status;
}
